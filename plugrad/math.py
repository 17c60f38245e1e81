"""Elementwise functions, reductions and scans. An `axis` is one axis, several, or None for all."""

from plugrad._api.complex import angle as angle
from plugrad._api.complex import conj as conj
from plugrad._api.complex import imag as imag
from plugrad._api.complex import real as real
from plugrad._api.counts import bincount as bincount
from plugrad._api.counts import confusion_matrix as confusion_matrix
from plugrad._api.counts import count_nonzero as count_nonzero
from plugrad._api.counts import in_top_k as in_top_k
from plugrad._api.elementwise import log_sigmoid as log_sigmoid
from plugrad._api.elementwise import polyval as polyval
from plugrad._api.elementwise import reciprocal_no_nan as reciprocal_no_nan
from plugrad._api.elementwise import scalar_mul as scalar_mul
from plugrad._api.elementwise import softsign as softsign
from plugrad._api.euclidean import l2_normalize as l2_normalize
from plugrad._api.euclidean import reduce_euclidean_norm as reduce_euclidean_norm
from plugrad._api.indices import invert_permutation as invert_permutation
from plugrad._api.log_scan import cumulative_logsumexp as cumulative_logsumexp
from plugrad._api.math import add_n as add_n
from plugrad._api.math import argmax as argmax
from plugrad._api.math import argmin as argmin
from plugrad._api.math import cumprod as cumprod
from plugrad._api.math import cumsum as cumsum
from plugrad._api.math import divide as divide
from plugrad._api.math import divide_no_nan as divide_no_nan
from plugrad._api.math import log_softmax as log_softmax
from plugrad._api.math import reduce_logsumexp as reduce_logsumexp
from plugrad._api.math import reduce_std as reduce_std
from plugrad._api.math import reduce_variance as reduce_variance
from plugrad._api.math import round as round
from plugrad._api.math import softmax as softmax
from plugrad._api.math import softplus as softplus
from plugrad._api.math import truediv as truediv
from plugrad._api.math import unsorted_segment_sum as unsorted_segment_sum
from plugrad._api.namespaces import publish as _publish
from plugrad._api.op_functions import *  # noqa: F403
from plugrad._api.segments import segment_max as segment_max
from plugrad._api.segments import segment_mean as segment_mean
from plugrad._api.segments import segment_min as segment_min
from plugrad._api.segments import segment_prod as segment_prod
from plugrad._api.segments import segment_sum as segment_sum
from plugrad._api.segments import unsorted_segment_max as unsorted_segment_max
from plugrad._api.segments import unsorted_segment_mean as unsorted_segment_mean
from plugrad._api.segments import unsorted_segment_min as unsorted_segment_min
from plugrad._api.segments import unsorted_segment_prod as unsorted_segment_prod
from plugrad._api.sorting import top_k as top_k
from plugrad._api.special import betainc as betainc
from plugrad._api.special import erfcinv as erfcinv
from plugrad._api.special import igamma as igamma
from plugrad._api.special import igammac as igammac
from plugrad._api.special import lbeta as lbeta
from plugrad._api.special import polygamma as polygamma
from plugrad._api.special import zeta as zeta

_publish(globals())
