"""Activations, losses and the other building blocks of neural networks."""

from plugrad._api.channels import depth_to_space as depth_to_space
from plugrad._api.channels import local_response_normalization as local_response_normalization
from plugrad._api.channels import lrn as lrn
from plugrad._api.channels import space_to_depth as space_to_depth
from plugrad._api.convolution import avg_pool as avg_pool
from plugrad._api.convolution import avg_pool1d as avg_pool1d
from plugrad._api.convolution import avg_pool3d as avg_pool3d
from plugrad._api.convolution import conv1d as conv1d
from plugrad._api.convolution import conv1d_transpose as conv1d_transpose
from plugrad._api.convolution import conv2d_transpose as conv2d_transpose
from plugrad._api.convolution import conv3d as conv3d
from plugrad._api.convolution import conv3d_transpose as conv3d_transpose
from plugrad._api.convolution import conv_transpose as conv_transpose
from plugrad._api.convolution import convolution as convolution
from plugrad._api.convolution import depthwise_conv2d as depthwise_conv2d
from plugrad._api.convolution import max_pool as max_pool
from plugrad._api.convolution import max_pool1d as max_pool1d
from plugrad._api.convolution import max_pool3d as max_pool3d
from plugrad._api.convolution import separable_conv2d as separable_conv2d
from plugrad._api.counts import in_top_k as in_top_k
from plugrad._api.dropout import dropout as dropout
from plugrad._api.elementwise import softsign as softsign
from plugrad._api.euclidean import l2_normalize as l2_normalize
from plugrad._api.math import log_softmax as log_softmax
from plugrad._api.math import softmax as softmax
from plugrad._api.math import softplus as softplus
from plugrad._api.namespaces import publish as _publish
from plugrad._api.nn import attention as attention
from plugrad._api.nn import batch_norm as batch_norm
from plugrad._api.nn import batch_normalization as batch_normalization
from plugrad._api.nn import bias_add as bias_add
from plugrad._api.nn import elu as elu
from plugrad._api.nn import embedding_lookup as embedding_lookup
from plugrad._api.nn import gelu as gelu
from plugrad._api.nn import l2_loss as l2_loss
from plugrad._api.nn import layer_norm as layer_norm
from plugrad._api.nn import leaky_relu as leaky_relu
from plugrad._api.nn import log_poisson_loss as log_poisson_loss
from plugrad._api.nn import moments as moments
from plugrad._api.nn import relu as relu
from plugrad._api.nn import relu6 as relu6
from plugrad._api.nn import selu as selu
from plugrad._api.nn import sigmoid_cross_entropy_with_logits as sigmoid_cross_entropy_with_logits
from plugrad._api.nn import silu as silu
from plugrad._api.nn import softmax_cross_entropy_with_logits as softmax_cross_entropy_with_logits
from plugrad._api.nn import (
    sparse_softmax_cross_entropy_with_logits as sparse_softmax_cross_entropy_with_logits,
)
from plugrad._api.nn import swish as swish
from plugrad._api.nn import weighted_cross_entropy_with_logits as weighted_cross_entropy_with_logits
from plugrad._api.op_functions import sigmoid as sigmoid
from plugrad._api.op_functions import tanh as tanh
from plugrad._api.sorting import top_k as top_k
from plugrad._api.windows import avg_pool2d as avg_pool2d
from plugrad._api.windows import conv2d as conv2d
from plugrad._api.windows import max_pool2d as max_pool2d
from plugrad._graph.ctc import ctc_loss as ctc_loss

_publish(globals())
