"""One rank of test_distributed.py, which trains a small model in each way in turn.

python distributed_rank.py DEVICE RANK RANKS FOLDER
"""

import sys
import traceback
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

import gemmet.torch
from gemmet.torch import accelerate

F = nn.functional
WIDTH, RATE = 32, 0.1
# A module's third call is the first that is replayed. The fourth replays it on other weights.
STEPS = 4


class Stem(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(
            nn.Conv2d(3, WIDTH, 3, padding=1), nn.GroupNorm(4, WIDTH), nn.SiLU(), nn.AvgPool2d(2)
        )
        self.conv = nn.Conv2d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH, bias=False)
        # Frozen, or its statistics would be those of one rank's share of the batch.
        self.norm = nn.BatchNorm2d(WIDTH).eval()

    def forward(self, x):
        x = self.first(x)
        return F.relu(self.norm(self.conv(x)) + x)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.RMSNorm(WIDTH, eps=1e-5)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(self.norm1(x)).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4).unbind()
        x = x + self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.block, self.head = Stem(), Block(), nn.Linear(WIDTH, 10)
        self.checkpoints = False

    def forward(self, images):
        x = self.stem(images).flatten(2).mT
        x = checkpoint(self.block, x, use_reentrant=False) if self.checkpoints else self.block(x)
        return self.head(x.mean(1))


def ddp(model):
    return nn.parallel.DistributedDataParallel(model)


def _mesh(model):
    return dist.init_device_mesh(model.head.weight.device.type, (dist.get_world_size(),))


def fsdp2(model, dtype=None):
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    mesh, policy = _mesh(model), MixedPrecisionPolicy(dtype, torch.float32)
    if dtype:  # The policy leaves buffers alone, and batch norm wants them to match its weights.
        for buffer in (model.stem.norm.running_mean, model.stem.norm.running_var):
            buffer.data = buffer.to(dtype)
    # A layer that is sharded by itself has whole weights only while its hooks run.
    for module in (model.stem.conv, model.block.up, model.block, model):
        fully_shard(module, mesh=mesh, mp_policy=policy)
    return model


def fsdp1(model, use_orig_params=False):
    from torch.distributed.fsdp import FullyShardedDataParallel, wrap

    return FullyShardedDataParallel(
        model,
        auto_wrap_policy=wrap.ModuleWrapPolicy([Block, nn.Conv2d]),
        device_id=model.head.weight.device,
        use_orig_params=use_orig_params,
    )


def tensor_parallel(model):
    from torch.distributed.tensor import parallel

    plan = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
    parallel.parallelize_module(model.block, _mesh(model), plan)
    return model


def checkpointed(model):
    model.checkpoints = True
    return model


def compiled(model):
    return torch.compile(model, backend="gemmet")


# What is applied to the model, in order.
CASES = {
    "ddp_after": (accelerate, ddp),
    "ddp_before": (ddp, accelerate),
    "ddp_compiled": (ddp, compiled),
    "fsdp2_after": (accelerate, fsdp2),
    "fsdp2_before": (fsdp2, accelerate),
    "fsdp2_checkpointed": (checkpointed, accelerate, fsdp2),
    "fsdp2_bf16": (accelerate, partial(fsdp2, dtype=torch.bfloat16)),
    "fsdp1_after": (accelerate, fsdp1),
    "fsdp1_before": (fsdp1, accelerate),
    "fsdp1_original_parameters": (accelerate, partial(fsdp1, use_orig_params=True)),
    "tensor_parallel": (accelerate, tensor_parallel),
}


def _weights(model):
    summon = getattr(model, "summon_full_params", None)
    with summon(model) if summon else nullcontext(), torch.no_grad():
        wholes = (getattr(each, "full_tensor", each.clone)() for each in model.parameters())
        return [each.to("cpu", copy=True) for each in wholes]


def train(device, wrappers=(), share=slice(None)):
    """Each step's gradients, read from SGD's change to the weights, as FSDP may flatten them."""
    torch.manual_seed(1)
    model = Model().to(device)
    images, labels = torch.randn(STEPS, 8, 3, 8, 8), torch.randint(10, (STEPS, 8))
    for wrap in wrappers:
        model = wrap(model)
    optimiser, gradients = torch.optim.SGD(model.parameters(), RATE, foreach=False), []
    for x, y in zip(images[:, share].to(device), labels[:, share].to(device), strict=True):
        before = _weights(model)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            F.cross_entropy(model(x).float(), y).backward()
        optimiser.step()
        optimiser.zero_grad()
        gradients += [(old - new) / RATE for old, new in zip(before, _weights(model), strict=True)]
    return gradients


def main(device, rank, ranks, folder):
    dist.init_process_group(
        "nccl" if device == "cuda" else "gloo",
        init_method=(folder / "rendezvous").as_uri(),
        timeout=timedelta(minutes=5),
        world_size=ranks,
        rank=rank,
    )
    results = {}
    for name, wrappers in CASES.items():
        share = slice(None) if tensor_parallel in wrappers else slice(rank, None, ranks)
        gemmet.torch.reset_counts()
        try:
            results[name] = train(device, wrappers, share), dict(gemmet.torch.counts())
        except Exception:
            results[name] = traceback.format_exc()
    torch.save(results, folder / f"{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
