"""The back end for torch.compile. Each test runs on the emulator, and on a GPU if there is one."""

import copy
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch", reason="it needs PyTorch; scripts/python.sh --torch installs that")
import ordinate.torch  # noqa: E402
from test_calls import AXPY  # noqa: E402
from test_engine import python_blocks  # noqa: E402

nn, F = torch.nn, torch.nn.functional
attend = F.scaled_dot_product_attention
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    torch.compiler.reset()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    ordinate.torch.fallbacks.clear()
    with torch.device(request.param):
        yield request.param


def compiled(function, dynamic=None, **options):
    return torch.compile(
        function, backend="ordinate", fullgraph=True, dynamic=dynamic, options={"fallback": False} | options
    )


def check(function, *arguments, tolerance=1e-4, **options):
    expected, found = function(*copy.deepcopy(arguments)), compiled(function, **options)(*arguments)
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True, check_stride=False)


def test_arrays_cross_with_their_strides_and_alignment(device):
    whole, y = torch.randn(9, 7), torch.randn(16)[1:].view(5, 3)
    x = whole.T[1:6, 1:8]
    expected, version = 2 * x[:, 1::2] + y, y._version
    outputs = ordinate.compile(AXPY)(x=x, y=y, a=2)
    torch.testing.assert_close((y, outputs["z"]), (expected, x[:, 1::2].T))
    assert y._version > version


@needs_gpu
def test_a_launch_is_on_the_current_stream():
    x, graph = torch.zeros(5, 7, device="cuda"), torch.cuda.CUDAGraph()
    direct, traced = ordinate.compile(AXPY), compiled(lambda x: x.softmax(0) @ x.T)

    def both():
        return direct(x=x, y=x[:, :3].clone(), a=1)["z"], traced(x)

    both()
    with torch.cuda.graph(graph):
        found = both()
    x.normal_()
    graph.replay()
    torch.testing.assert_close(found, (x[:, 1::2].T, x.softmax(0) @ x.T))


@needs_gpu
def test_cupy():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream():
        x = cupy.arange(35, dtype="f4").reshape(5, 7)
        assert (ordinate.compile(AXPY)(x=x, y=cupy.zeros((5, 3), "f4"), a=1)["z"] == x[:, 1::2].T).all()


def test_views_and_strides_are_no_copies(device):
    programs = []
    x, y = torch.randn(6, 10).T, torch.randn(21, 20)[1::2, 3:9]
    check(lambda x, y: (x.flip(0) + y).reshape(5, 12)[1:].T.sum(1), x, y, on_program=programs.append)
    assert len(programs) == 1 and "launches on gfx942: 1" in programs[0].explain()


def test_results_alias_as_in_pytorch(device):
    x = torch.randn(4, 6)
    view, whole, part = compiled(lambda x: (x.T[::2], (y := x.T * 2), y[1:, 1]))(x)
    assert view.data_ptr() == x.data_ptr() and whole.stride() == (1, 6)
    part.zero_()
    assert (whole[1:, 1] == 0).all() and (whole[0] == 2 * x[:, 0]).all()


def test_arguments_are_updated_in_place(device):
    def update(x, y):
        x[1:, ::2] += y
        y.T.mul_(2)
        return x.sum()

    ours = torch.randn(4, 6), torch.randn(3, 3)
    theirs = copy.deepcopy(ours)
    torch.testing.assert_close((compiled(update)(*ours), ours), (update(*theirs), theirs))


def test_dynamic_shapes_are_run_time_sizes(device):
    def function(x, w):
        return torch.cat([x[1:], x.flip(0)]).softmax(0) @ w + x.shape[0], x.reshape(-1)[::2] * 2

    programs, w = [], torch.randn(8, 16)
    ours = compiled(function, on_program=programs.append)
    for rows in (5, 9, 300, 77):
        x, before = torch.randn(rows, 8), len(programs)
        torch._dynamo.mark_dynamic(x, 0)
        torch.testing.assert_close(ours(x, w), function(x, w), rtol=1e-4, atol=1e-4)
        assert (len(programs) == before) == (rows != 5)
    assert all("param " in str(own) for own in programs)


def test_a_size_that_must_be_constant_is_compiled_for_each_value(device):
    ours = compiled(lambda x: torch.fft.irfft(torch.fft.rfft(x) * 2, x.shape[1]), dynamic=True)
    for x in (torch.randn(3, 10), torch.randn(4, 15)):
        torch.testing.assert_close(ours(x), 2 * x)


def test_fallbacks_are_listed_or_refused(device):
    def function(x):
        return (x * 2).T.lgamma()[1:] + x.T[1:].sin()

    x = torch.rand(4, 5)
    check(function, x, fallback=True)
    assert list(ordinate.torch.fallbacks) == ["prims.lgamma.default"]
    with pytest.raises(Exception, match="cannot compile `prims.lgamma.default`: it has no rule"):
        compiled(function)(x)
    with pytest.raises(Exception, match="unknown option `falback`"):
        compiled(function, falback=True)(x)


def test_an_index_out_of_range_is_an_error():
    lookup, table = compiled(F.embedding), torch.randn(5, 3)
    torch.testing.assert_close(lookup(torch.tensor([4, 0]), table), table[[4, 0]])
    with pytest.raises(IndexError):
        lookup(torch.tensor([5, 0]), table)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_activations_of_16_bits_are_within_a_rounding(device, dtype):
    def function(x):
        return x.tanh(), x.sigmoid(), F.silu(x), F.gelu(x, approximate="tanh")

    x = torch.arange(-(2**15), 2**15).short().view(dtype)
    x = x[x.isfinite()]
    for found, exact in zip(compiled(function)(x), function(x.double())):
        torch.testing.assert_close(found.double(), exact, rtol=torch.finfo(dtype).eps, atol=2e-7)


@pytest.mark.parametrize("name", "log1p expm1 sinh cosh asinh acosh atanh atan asin acos tan log10 sigmoid".split())
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_functions_keep_their_relative_accuracy(device, name, dtype):
    sizes = torch.cat([torch.logspace(-30, 30, 999), torch.linspace(0, 2, 999), torch.tensor([torch.inf, torch.nan])])
    x, function = torch.cat([sizes, -sizes]).to(dtype), getattr(torch, name)
    found, limits = compiled(lambda x: function(x))(x), torch.finfo(dtype)
    torch.testing.assert_close(
        found, function(x.double()).to(dtype), rtol=12 * limits.eps, atol=limits.tiny, equal_nan=True
    )


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int16, torch.int64], ids=str)
def test_integers_and_booleans(device, dtype):
    def function(a, b):
        return a + b, a * b, ~a, a > 2.5, (a & b).sum(0), a.any(1), a // (b * 2 + 1), a % -3, a.amax(), a.cumsum(1)

    check(function, *torch.randint(-99, 99, (2, 5, 7)).to(dtype))


@pytest.mark.parametrize("dtype,tolerance", [(torch.float32, 1e-4), (torch.bfloat16, 2e-2)], ids=str)
@pytest.mark.parametrize("mask", ["causal", "boolean", "bias"])
def test_attention_is_one_kernel(device, mask, dtype, tolerance):
    def layer(q, k, v, own):
        return (
            F.scaled_dot_product_attention(q, k, v, own, is_causal=own is None, enable_gqa=True)
            .transpose(1, 2)
            .flatten(2)
        )

    programs, (q, k, v) = [], (torch.randn(2, 70, heads, 32, dtype=dtype).transpose(1, 2) for heads in (4, 2, 2))
    own = {"causal": None, "boolean": torch.rand(70, 70) > 0.5, "bias": torch.randn(2, 1, 70, 70, dtype=dtype)}[mask]
    check(layer, q, k, v, own, tolerance=tolerance, on_program=programs.append)
    assert "launches on gfx942: 1" in programs[0].explain()


def small_transformer():
    layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, activation="gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(50, 32), nn.TransformerEncoder(layer, 2), nn.Linear(32, 50), nn.Flatten(0, 1))
    return model, torch.randint(50, (3, 11)), torch.randint(50, (33,))


def small_gpt2():
    transformers = pytest.importorskip("transformers")
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    config = transformers.GPT2Config(vocab_size=50, n_embd=32, n_layer=2, n_head=4, use_cache=False, **rates)
    return transformers.GPT2LMHeadModel(config), torch.randint(50, (3, 11)), torch.randint(50, (33,))


def small_network_of_convolutions():
    layers = [
        nn.Conv2d(2, 6, 3, 2, 1, groups=2),
        nn.BatchNorm2d(6),
        nn.ReLU(True),
        nn.MaxPool2d(2),
        nn.ConvTranspose2d(6, 3, 2, 2),
    ]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(48, 5)), torch.randn(4, 2, 9, 9), torch.randint(5, (4,))


@pytest.mark.parametrize("make", [small_transformer, small_gpt2, small_network_of_convolutions])
def test_a_training_step(device, make):
    def loss_of(model, x, labels):
        y = model(x)
        return F.cross_entropy(getattr(y, "logits", y).flatten(0, -2), labels)

    (ours, x, labels), results = make(), []
    for model, loss in [(copy.deepcopy(ours), loss_of), (ours, compiled(loss_of))]:
        (value := loss(model, x, labels)).backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
        results.append((value, [own.grad for own in model.parameters()], model.state_dict()))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "name,kind,make",
    [
        ("distilbert/distilgpt2", "CausalLM", lambda: torch.tensor([[464, 2068, 7586, 21831, 18045, 625, 262]])),
        ("microsoft/resnet-50", "ImageClassification", lambda: torch.randn(1, 3, 224, 224)),
    ],
)
def test_pretrained_models(name, kind, make):
    model, x = getattr(pytest.importorskip("transformers"), f"AutoModelFor{kind}").from_pretrained(name).eval(), make()
    with torch.no_grad():
        torch.testing.assert_close(compiled(model)(x).logits, model(x).logits, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("order", [1, -1])
def test_it_shares_a_process_with_tritons_llvm(order, tmp_path):
    pytest.importorskip("triton")
    theirs = """import triton, triton.language as tl
from triton.backends.compiler import GPUTarget
@triton.jit
def one(y):
    tl.store(y, 1.0)
triton.compile(triton.compiler.ASTSource(one, {"y": "*fp32"}), GPUTarget("hip", "gfx942", 64))"""
    ours = f"import ordinate\nordinate.run({AXPY!r}, dict(R=2, C=3))"
    (tmp_path / "both.py").write_text("\n".join([theirs, ours][::order] * 2))
    subprocess.run(["env", f"TRITON_CACHE_DIR={tmp_path}", sys.executable, tmp_path / "both.py"], check=True)


@pytest.mark.parametrize("page", ["README.md", "docs/pytorch.md"])
def test_the_manuals_examples_run(page):
    blocks, names = python_blocks(page), {}
    assert any("torch.compile" in own for own in blocks)
    for block in blocks:
        exec(block, names)


@needs_gpu
@pytest.mark.parametrize("layout", [lambda b: b, lambda b: b.T.contiguous().T])
def test_a_large_result_in_odd_rows(layout):
    a, b = (torch.randint(-2, 3, shape, device="cuda").bfloat16() for shape in [(2050, 520), (520, 4099)])
    assert torch.equal(compiled(torch.mm)(a, layout(b)), (a.float() @ b.float()).bfloat16())


def split_heads(q):
    return attend(*[q.transpose(1, 2)] * 3).transpose(1, 2).view(2, 5, 16)


@pytest.mark.parametrize(
    "function",
    [
        lambda q: torch.vmap(attend)(q, q.detach(), q.detach()) + q,
        lambda q: torch.utils.checkpoint.checkpoint(split_heads, q, use_reentrant=False),
        lambda q: q.sum() + attend(q.detach()[:1], q.detach()[:1], q.detach()).sum(0),
        lambda q: q.sum() + attend(q.detach()[:, :1], q.detach()[:, :1], q.detach()),
    ],
)
def test_attention_that_is_mapped_recomputed_or_broadcast(device, function):
    q, results = torch.randn(2, 5, 2, 8, requires_grad=True), []
    for own in (function, compiled(function, fallback=True)):
        results.append((y := own(q), torch.autograd.grad(y.square().sum(), q)))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", "cosh sinh atan asin acos asinh acosh atanh log1p expm1 tanh sigmoid exp".split())
def test_functions_of_complex_numbers(name):
    torch.compiler.reset()
    check(lambda x: getattr(x, name)(), torch.tensor([1 + 1j, -0.2 + 0.1j]), fallback=True)


def test_what_a_compiled_graph_could_get_wrong():
    whole, window = torch.arange(12.0), compiled(lambda x: x.as_strided((2,), (1,), 3) * 1, fallback=True)
    assert [window(own).tolist() for own in (whole[2:], whole[:10])] == [[3, 4]] * 2
    check(lambda x: (x.sum(dtype=torch.bool), x.int().sum()), torch.ones(256, dtype=torch.bool))
    double = compiled(lambda x: x * 2, fallback=True)
    assert torch.equal(double(whole), 2 * whole)
    with torch.autograd.forward_ad.dual_level():
        y = double(torch.autograd.forward_ad.make_dual(whole, whole + 1))
        assert torch.equal(torch.autograd.forward_ad.unpack_dual(y).tangent, 2 * whole + 2)
