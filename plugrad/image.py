"""Functions of images, whose last axes are (height, width, channels)."""

from plugrad._api.image import adjust_contrast as adjust_contrast
from plugrad._api.image import convert_image_dtype as convert_image_dtype
from plugrad._api.image import image_gradients as image_gradients
from plugrad._api.image import per_image_standardization as per_image_standardization
from plugrad._api.image import psnr as psnr
from plugrad._api.image import rgb_to_grayscale as rgb_to_grayscale
from plugrad._api.image import ssim as ssim
from plugrad._api.image import total_variation as total_variation
from plugrad._api.image_geometry import central_crop as central_crop
from plugrad._api.image_geometry import crop_to_bounding_box as crop_to_bounding_box
from plugrad._api.image_geometry import extract_patches as extract_patches
from plugrad._api.image_geometry import flip_left_right as flip_left_right
from plugrad._api.image_geometry import flip_up_down as flip_up_down
from plugrad._api.image_geometry import pad_to_bounding_box as pad_to_bounding_box
from plugrad._api.image_geometry import random_crop as random_crop
from plugrad._api.image_geometry import random_flip_left_right as random_flip_left_right
from plugrad._api.image_geometry import rot90 as rot90
from plugrad._api.namespaces import publish as _publish
from plugrad._api.resize import ResizeMethod as ResizeMethod
from plugrad._api.resize import resize as resize

_publish(globals())
