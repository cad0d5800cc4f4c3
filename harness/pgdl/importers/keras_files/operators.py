"""The TensorFlow operations that a Keras 2 model may call between its layers.

A config can name any function of TensorFlow, among them those that write files or call Python. These only compute.
"""

from pgdl.importers.keras_files.vetting import Refused
from pgdl.importers.unreadable import CUSTOM_OBJECTS_LOADER

_PURE_NAMESPACES = ("math.", "__operators__.")
_FUNCTIONS = """
    broadcast_to cast clip_by_norm clip_by_value concat convert_to_tensor einsum ensure_shape expand_dims fill gather
    gather_nd identity norm one_hot ones ones_like pad range rank realdiv repeat reshape reverse roll shape size slice
    sort split squeeze stack stop_gradient strided_slice tensordot tile transpose unstack where zeros zeros_like
    linalg.band_part linalg.diag linalg.diag_part linalg.matmul linalg.matrix_transpose linalg.matvec linalg.normalize
    linalg.trace nn.avg_pool nn.avg_pool1d nn.avg_pool2d nn.batch_normalization nn.bias_add nn.conv1d nn.conv2d
    nn.convolution nn.crelu nn.depth_to_space nn.depthwise_conv2d nn.elu nn.gelu nn.leaky_relu
    nn.local_response_normalization nn.log_softmax nn.max_pool nn.max_pool1d nn.max_pool2d nn.moments nn.relu nn.relu6
    nn.selu nn.silu nn.softmax nn.softsign nn.space_to_depth nn.swish image.central_crop image.convert_image_dtype
    image.crop_to_bounding_box image.extract_patches image.flip_left_right image.flip_up_down image.grayscale_to_rgb
    image.per_image_standardization image.resize image.rgb_to_grayscale image.rgb_to_hsv image.rgb_to_yuv image.rot90
"""
# TensorFlow 2.0 to 2.3 stored the graph's own operations.
_GRAPH_OPERATIONS = """
    Abs Add AddN AddV2 AvgPool BatchMatMul BatchMatMulV2 BiasAdd Cast ConcatV2 Cos Einsum Elu Equal Erf Exp ExpandDims
    GatherV2 Greater GreaterEqual Identity LRN LeakyRelu Less LessEqual Log Log1p LogSoftmax MatMul Max MaxPool Maximum
    Mean Min Minimum MirrorPad Mul Neg NotEqual Pack Pad PadV2 Pow Prod RealDiv Relu Relu6 Reshape ResizeBilinear
    ResizeNearestNeighbor ReverseV2 Rsqrt Select SelectV2 Selu Shape Sigmoid Sign Sin Slice Softmax Softplus Split
    SplitV Sqrt Square SquaredDifference Squeeze StopGradient StridedSlice Sub Sum Tanh Tile Transpose Unpack
"""


def check_tf_function(name: str) -> None:
    current_name = name.removeprefix("compat.v1.")
    if not (current_name.startswith(_PURE_NAMESPACES) or current_name in _FUNCTIONS.split()):
        raise _refusal(f"tf.{name}")


def check_graph_operation(name: str) -> None:
    if name not in _GRAPH_OPERATIONS.split():
        raise _refusal(f"the TensorFlow operation {name}")


def _refusal(operation: str) -> Refused:
    return Refused(f"it calls {operation}, and only plain arithmetic is run from a file. {CUSTOM_OBJECTS_LOADER}")
