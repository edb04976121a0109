"""inlay in `transformers`, beside that library's own eager attention and modules."""

import copy
import importlib.util
import pickle
import subprocess
import sys
import unittest
import warnings

import torch
from torch.testing import assert_close

import inlay
import inlay.torch as it
from peers import BACKEND, BUILD, DEVICE

if not importlib.util.find_spec("transformers"):
    raise unittest.SkipTest("transformers is not installed")

import transformers  # noqa: E402

PUBLISHED = BUILD / "models/SmolLM2-135M-Instruct"
SIZES = {
    **{"vocab_size": 96, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 16},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2, "pad_token_id": 0},
}
WINDOWED = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
FAMILIES = {
    "llama": {},
    "mistral": {"sliding_window": 5},
    "qwen2": {"use_sliding_window": True, **WINDOWED},
    "qwen3": {},
    "gemma": {},
    "gemma2": {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0, **WINDOWED},
    "gemma3_text": WINDOWED,
}
torch.manual_seed(0)
IDS = torch.randint(3, 96, (2, 12), device=DEVICE)
PLACES = torch.arange(12, device=DEVICE)
LEFT, RIGHT = (torch.stack([PLACES >= 0, each]).long() for each in (PLACES >= 3, PLACES < 8))


def stock_model(family, **settings):
    config = transformers.AutoConfig.for_model(family, **SIZES | FAMILIES.get(family, {}) | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").to(DEVICE)
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model


def both(family, **settings):
    stock = stock_model(family, **settings)
    it.patch(patched := copy.deepcopy(stock))
    return patched, stock


def close(got, want):
    assert_close(got, want, atol=2e-4, rtol=2e-4)


def loss_and_gradients(model, **inputs):
    loss = model.train()(**{"input_ids": IDS, "labels": IDS} | inputs).loss
    return loss, torch.autograd.grad(loss, [each for each in model.parameters() if each.requires_grad])


def generated(model, **options):
    options = {"max_new_tokens": 5, "do_sample": False, "eos_token_id": None, "disable_compile": True} | options
    output = model.eval().generate(output_logits=True, return_dict_in_generate=True, **options)
    return output.sequences, output.logits


class Families(unittest.TestCase):
    def test_logits_gradients_and_fifty_steps(self):
        for family in FAMILIES:
            with self.subTest(family), warnings.catch_warnings():
                warnings.filterwarnings("error", "inlay left alone")
                models = both(family)
                close(*(model.eval()(IDS).logits for model in models))
                close(*map(loss_and_gradients, models))
                curves = [], []
                for model, package, curve in zip(models, (it, torch), curves, strict=True):
                    optimizer = package.optim.AdamW(model.parameters(), 1e-3, eps=1e-6)
                    for _ in range(50):
                        optimizer.zero_grad()
                        (loss := model(IDS, labels=IDS).loss).backward()
                        optimizer.step()
                        curve.append(loss.item())
                assert_close(*curves, atol=0, rtol=2e-3)
                self.assertLess(curves[0][-1], 0.8 * curves[0][0])

    @unittest.skipUnless(PUBLISHED.exists(), "there is no model")
    def test_greedy_text_of_a_published_model(self):
        model = transformers.AutoModelForCausalLM.from_pretrained(PUBLISHED, dtype=torch.float32).to(DEVICE)
        tokenizer = transformers.AutoTokenizer.from_pretrained(PUBLISHED)
        prompt = tokenizer("The capital of France is", return_tensors="pt").to(DEVICE)
        want, _ = generated(model, **prompt, max_new_tokens=12)
        it.patch(model)
        got, _ = generated(model, **prompt, max_new_tokens=12)
        self.assertEqual(tokenizer.decode(got[0]), tokenizer.decode(want[0]))
        self.assertIn("Paris", tokenizer.decode(got[0]))


class Masks(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        stock = stock_model("qwen2")
        (ours := copy.deepcopy(stock)).set_attn_implementation("inlay")
        cls.models = ours, stock

    def test_padding_on_either_side(self):
        for mask in LEFT, RIGHT:
            close(*(model(IDS, attention_mask=mask).logits[mask == 1] for model in self.models))
            labels = IDS.masked_fill(mask * mask.roll(1, 1) == 0, -100)
            close(*(loss_and_gradients(model, attention_mask=mask, labels=labels) for model in self.models))

    def test_packed_sequences(self):
        positions = torch.stack([PLACES % 7, PLACES % 4])
        close(*(loss_and_gradients(model, position_ids=positions, use_cache=False) for model in self.models))
        ours, stock = self.models
        starts = torch.tensor([0, 7, 12], dtype=torch.int32)
        packed = ours(IDS[:1], position_ids=positions[:1], cu_seq_lens_q=starts, cu_seq_lens_k=starts)
        close(packed.logits, torch.cat([stock(part).logits for part in IDS[:1].split(7, 1)], 1))

    def test_a_dense_mask(self):
        seen = (torch.rand(2, 1, 12, 12, device=DEVICE) > 0.5) | (PLACES == PLACES[:, None])
        close(*(model(IDS, attention_mask=torch.where(seen, 0, -1e9)).logits for model in self.models))

    def test_each_cache(self):
        for cache in "dynamic", "static", *["offloaded", "offloaded_static"] * DEVICE.startswith("cuda"):
            for mask in LEFT, torch.ones_like(LEFT):
                options = {"input_ids": IDS, "attention_mask": mask, "cache_implementation": cache}
                with self.subTest(cache):
                    close(*(generated(model, **options) for model in self.models))

    def test_several_tokens_join_a_cache(self):
        ours, stock = self.models
        for cache in transformers.DynamicCache(config=ours.config), transformers.StaticCache(ours.config, 20):
            with torch.no_grad():
                parts = [ours(part, None, None, cache).logits for part in IDS.split([3, 1, 4, 1, 3], 1)]
            close(torch.cat(parts, 1), stock(IDS).logits)

    def test_an_encoder(self):
        config = transformers.BertConfig(**SIZES | {"num_attention_heads": 2})
        stock = transformers.AutoModel.from_config(config, attn_implementation="eager").eval().to(DEVICE)
        (ours := copy.deepcopy(stock)).set_attn_implementation("inlay")
        for mask in None, RIGHT:
            close(ours(IDS, attention_mask=mask)[0], stock(IDS, attention_mask=mask)[0])

    def test_a_model_with_an_attention_of_its_own_is_refused(self):
        config = transformers.BloomConfig(vocab_size=96, hidden_size=32, n_head=2)
        model = transformers.AutoModel.from_config(config, attn_implementation="inlay").to(DEVICE)
        self.assertRaisesRegex(inlay.Error, "does not use AttentionInterface", model, IDS)

    def test_the_name_is_known_if_transformers_comes_later(self):
        program = (
            "import sys, inlay.torch; assert 'transformers' not in sys.modules;"
            "from transformers import AttentionInterface; AttentionInterface()['inlay']"
        )
        subprocess.run([sys.executable, "-B", "-c", program], check=True)


class Patching(unittest.TestCase):
    def test_generation(self):
        models = both("gemma2")
        for cache in "dynamic", "static":
            close(
                *(generated(model, input_ids=IDS, attention_mask=LEFT, cache_implementation=cache) for model in models)
            )

    def test_the_options_of_the_loss(self):
        models = both("llama")
        close(*(loss_and_gradients(model, num_items_in_batch=torch.tensor(50)) for model in models))
        close(*(loss_and_gradients(model, shift_labels=IDS.flip(1), ignore_index=int(IDS[0, 3])) for model in models))
        self.assertIsNone(models[0](IDS, labels=IDS).logits)
        it.patch(unfused := copy.deepcopy(models[1]), fuse_loss=False)
        close(unfused(IDS, labels=IDS).logits, models[1](IDS).logits)

    def test_checkpointing_autocast_and_the_compiler(self):
        ours, stock = both("mistral")
        inputs = {"position_ids": torch.stack([PLACES % 7, PLACES % 4]), "use_cache": False}
        want = loss_and_gradients(stock, **inputs)
        close(loss_and_gradients(torch.compile(ours, backend=BACKEND, fullgraph=True), **inputs), want)
        compiled = torch.compile(ours, backend="eager", fullgraph=True)
        close(*(loss_and_gradients(model, use_cache=False) for model in (compiled, stock)))
        ours.gradient_checkpointing_enable()
        close(loss_and_gradients(ours, **inputs), want)
        with torch.autocast(IDS.device.type, torch.bfloat16):
            loss = ours(IDS, labels=IDS, **inputs).loss
        for got, exact in zip(torch.autograd.grad(loss, [*ours.parameters()]), want[1], strict=True):
            self.assertLess((got - exact).norm(), 0.1 * exact.norm())

    def test_a_gradient_for_each_sample(self):
        ours, stock = both("qwen2")

        def loss(parameters, ids):
            return torch.func.functional_call(ours, parameters, ids[None], {"labels": ids[None]}).loss

        gradients = torch.vmap(torch.func.grad(loss), (None, 0))(dict(ours.named_parameters()), IDS)
        _, want = loss_and_gradients(stock, input_ids=IDS[1:], labels=IDS[1:])
        close([each[1] for each in gradients.values()], want)

    def test_parts_that_are_wrapped_later_are_still_called(self):
        models = both("llama")
        for model in models:
            layer, other = model.model.layers
            layer.mlp.down_proj = torch.nn.Sequential(layer.mlp.down_proj, torch.nn.Tanh())
            layer.mlp.act_fn = torch.nn.ReLU()
            for module in model.lm_head, layer.post_attention_layernorm, other.mlp.act_fn:
                module.register_forward_hook(lambda module, inputs, out: out * 2)
        close(*map(loss_and_gradients, models))

    def test_only_that_model_changes_and_it_can_be_copied(self):
        ours, stock = both("llama")
        self.assertEqual((list(ours.state_dict()), type(ours).__name__), (list(stock.state_dict()), "LlamaForCausalLM"))
        self.assertIsNotNone(stock.train()(IDS, labels=IDS).logits)
        for twin in copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)):
            self.assertEqual(it.patch(twin), it.patch(ours))
            close(loss_and_gradients(twin), loss_and_gradients(stock))

    def test_it_says_what_it_left_alone(self):
        stock = stock_model("mixtral", num_local_experts=2)
        with self.assertWarnsRegex(UserWarning, "left alone MixtralExperts, .*: model.layers.0.mlp.experts and 1 more"):
            report = it.patch(ours := copy.deepcopy(stock))
        self.assertIn("routers", report.left_alone[""])
        close(ours(IDS).logits, stock(IDS).logits)
        with self.assertWarnsRegex(UserWarning, "whose activation is a MishActivation"):
            it.patch(stock_model("llama", hidden_act="mish"))
        self.assertRaisesRegex(inlay.Error, "nothing to replace in a Linear", it.patch, torch.nn.Linear(2, 2))
