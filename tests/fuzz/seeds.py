"""The valid inputs that the fuzzer starts from. Between them they hold every word of each grammar."""

import io
import json
from pathlib import Path

import numpy as np

import primdesc as dnn

SAMPLES = Path(__file__).parents[1] / "samples"

TAGS = b"""nchw nhwc acdb axb aBx16b nChw8c ABcd4b16a4b OIhw4i16o4i hwio OhwI24o 4ihwIO8o 4ohwIO2o4i ldgo
    OSpatialIOGroupI4O4:2 k2DX4O4YIsSpatialIAndXIsOOGroupI4:3 OICustomSpatialO4I4""".split()

PROBLEMS = b"""mb8ic64ih56oc64oh56kh3ph1n"res2"*3 g32mb2_ic64oc64_ih14kh3sh2ph1 ic4oc6iw9kw3dw1pw2
    ic2oc2id5kd3sd2 ic4oc4_id4od2kd3_ih7oh4kh3sh2ph1_iw9kw2dw1 ic4oc4iw4ow8kw4sw2 mb2ic4ih7kh3sh2ph1npool
    2x19x16x64n"logits"*2 5x7 3x4x5_n""".split()

BATCHES = [
    b"# layers\n--mb=3 --dir=FWD_I,BWD_WB --dt=f16, \\\n  bf16 -v1 g2ic4oc6ih7kh3n'a b' --reset\n",
    b"--cfg=u8s8s32 --bia-dt=s8 --stag=abx --dtag=aBx8b --wtag=xcab --match=.*one ic4oc6iw7kw3none",
    b"--dt=u8:s8:s8 --attr-scales=src:common:0.25+wei:per_oc --attr-zero-points=src:per_dim_1+dst:0 ic4oc6iw7kw3",
    b"--attr-post-ops=sum:0.5:0:f32+clip:0:1e+2+add:bf16:2:abx+prelu:per_dim_01+tanh:0:0:3 ic4oc6iw7kw3",
    b"--deconv --alg=direct,wino --attr-fpmath=tf32 --conv-mode=convolution --padding-mode=reflect ic4oc6iw4kw3sw2",
    b"--pool --alg=avg_p --tag=axb --dir=BWD_D --batch=shapes --mode=C",
    b"--softmax --alg=LOGSOFTMAX --axis=-1 --inplace=true 3x17x4 --matmul 4x5:5x6",
    b"--reorder --sdt=f32 --ddt=s8 --dtag=aBx4b --remap=reverse --oflag= --strides=40x8x2: 2x5x3",
]

LOGS = [
    b"onednn_verbose,v1,info,oneDNN v3.12.0\nepoch 1, loss 0.3\n"
    b"onednn_verbose,v1,primitive,exec,cpu,convolution,jit:avx2,forward_training,src:u8:a:blocked:aBcd8b::f0 "
    b"wei:s8:ap:blocked:ABcd8b8a::f8 bia:f32:a:blocked:a::f0 dst:s8::blocked:acdb::f0,attr-scratchpad:user "
    b"attr-scales:wei:1:f32 attr-zero-points:src0:0:s32 attr-post-ops:sum:0.5+eltwise_relu+binary_add:f32:2,"
    b"alg:convolution_direct,mb2_ic4oc8_ih12oh6kh3sh2dh0ph1_iw12ow6kw3sw2dw0pw1,0.25\n",
    b"[rank0]: primdesc_verbose,v1,1712345678901.5,primitive,create:cache_miss,gpu:0,deconvolution,cuda:mma,"
    b"backward_weights,src:f32::blocked:acb::f0 wei:f32::blocked:abcd::f0 dst:f32::blocked:acb::f0,attr-fpmath:tf32,"
    b"alg:deconvolution_direct mode:convolution padding_mode:reflect,g2mb2_ic4oc4_iw4ow7kw3sw2dw0pw1,12\n",
    b"dnnl_verbose,exec,gpu:0,logsoftmax,ocl:ref,forward_inference,data_f16::blocked:ba:f0 diff_undef::undef::f0,"
    b"scratchpad_mode:user;post_ops:'eltwise_relu:0.1;';,axis:0,4x9,2.5e-01\n",
    b"onednn_verbose,primitive,exec,cpu,pooling,ref,backward_data,diff_src_bf16::blocked:abc::f0 "
    b"diff_dst_bf16::blocked:abc::f0 ws_u8::blocked:abc::f0,,alg:pooling_max,mb2ic4_iw7ow4kw3sw2dw0pw1,1\n",
    b"onednn_verbose,v1,primitive,exec,cpu,reorder,simple,undef,src:f32::blocked:ab:16x2:f0 "
    b"dst:s8:p:blocked:aB4b::f0,,,4x5,0.003\n",
]

DESCRIPTORS = (SAMPLES / "descriptors_v1.jsonl").read_bytes().splitlines()
ATTRS = (SAMPLES / "attrs_v1.jsonl").read_bytes().splitlines()
GEOMETRIES = [
    geometry.model_dump_json().encode()
    for geometry in (
        dnn.ConvolutionGeometry(2, "same"),
        dnn.ConvolutionGeometry((1, 2), ((0, 1), 2), 3, "convolution"),
        dnn.PoolingGeometry("max", (3, 3, 2), padding=1),
    )
]
TUNING_FILES = [(SAMPLES / "tuning_v1.json").read_bytes()]
REPORTS = [(SAMPLES / "bench_v2.json").read_bytes()]


def saved(function, *arrays, **named):
    """Return the bytes that `np.save` or its like writes."""
    file = io.BytesIO()
    function(file, *arrays, **named)
    return file.getvalue()


def safetensors(table, data):
    """Return a file with this header, whatever it says."""
    text = json.dumps(table).encode()
    return len(text).to_bytes(8, "little") + text + data


MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)
_ARRAYS = [MATRIX, MATRIX.T.astype(">i8"), MATRIX[:0].astype("?"), MATRIX.astype([("a", "u1"), ("b", "S1")])]
NPY_FILES = [saved(np.save, array) for array in _ARRAYS]
NPZ_FILES = [saved(save, w=MATRIX, label=np.array("x"), v=_ARRAYS[1]) for save in (np.savez, np.savez_compressed)]

TENSORS = {
    "w": {"dtype": "F16", "shape": [2, 1, 3, 2], "data_offsets": [0, 24]},
    "empty": {"dtype": "BF16", "shape": [0, 5], "data_offsets": [24, 24]},
    "nibbles": {"dtype": "F4", "shape": [4], "data_offsets": [24, 26]},
    "v": {"dtype": "I8", "shape": [3, 2], "data_offsets": [26, 32]},
}
SAFETENSORS_FILES = [
    safetensors({"__metadata__": {"format": "pt"}, **TENSORS}, bytes(range(32))),
    safetensors({"w": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}}, MATRIX.tobytes()),
]
RECORDS = [
    b'{"version":1,"descriptors":{"w":{"version":1,"dims":[2,2,3],"dtype":"f16","tag":"aBc2b"}},'
    b'"spatial_remaps":{"w":[2,0,1]}}',
    b'{"version":1,"descriptors":{"w":{"version":1,"dims":[1,2,6],"dtype":"f16","tag":"2caCb"},'
    b'"v":{"version":1,"dims":[2,3],"dtype":"s8","tag":"ba"}}}',
    b'{"version":1,"descriptors":{"w":{"version":1,"dims":[2,1,3],"dtype":"f16","tag":"aBc2b"}}}',
]
