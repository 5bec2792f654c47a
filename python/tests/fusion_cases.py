"""Small modules in which gemmet.torch fuses calls, and others in which it must not."""

import math

import torch
from torch import nn
from torch.nn import functional as F


class Layers(nn.Module):
    """`forward` is given by each case."""

    shape = (4, 24, 8)

    def __init__(self):
        super().__init__()
        self.one, self.two, self.three = (nn.Linear(8, 8) for _ in range(3))
        self.scale = nn.Parameter(torch.ones(8))
        self.bias = nn.Parameter(torch.randn(2, 6, 6))
        self.register_buffer("mask", torch.randn(4, 6, 6))


class Images(nn.Module):
    shape = (2, 4, 9, 9)

    def __init__(self):
        super().__init__()
        self.one, self.two = nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 1, bias=False)
        self.norm, self.other = nn.BatchNorm2d(4), nn.BatchNorm2d(4)
        self.groups = nn.GroupNorm(2, 4)


# By name: the module's class, and the element-wise operations that inference leaves to gemmet.
CASES = {}


def case(base, fused=""):
    def register(forward):
        CASES[forward.__name__] = type(forward.__name__, (base,), {"forward": forward}), fused
        return forward

    return register


@case(Layers, "gelu add")
def mlp(self, x):
    return x + self.two(F.dropout(F.gelu(self.one(x)), 0.5, False))


@case(Layers, "silu mul")
def swiglu(self, x):
    return self.three(F.silu(self.one(x)) * self.two(x))


@case(Layers, "silu")
def gate_of_another_input(self, x):
    return F.silu(self.one(x)) * self.two(2 * x)


@case(Layers, "gelu")
def written_gelu_after_a_view(self, x):
    y = torch.addmm(self.one.bias, x.view(-1, 8), self.one.weight).view(x.shape)
    return 0.5 * y * (1.0 + torch.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * torch.pow(y, 3.0))))


@case(Layers)
def almost_a_gelu(self, x):
    y = self.one(x)
    return 0.5 * y * (1.0 + torch.tanh(math.sqrt(2 / math.pi) * (y + 0.045 * torch.pow(y, 3.0))))


@case(Layers, "silu")
def quick_gelu(self, x):
    y = self.one(x)
    return y * torch.sigmoid(1.702 * y)


@case(Layers)
def formula_whose_part_is_returned(self, x):
    y = self.one(x)
    gate = torch.sigmoid(1.702 * y)
    return y * gate, gate


@case(Layers)
def formula_whose_input_is_written_midway(self, x):
    y = self.one(x) + 0
    gate = torch.sigmoid(1.702 * y)
    y = y.clone()
    y += 1
    return y * gate


@case(Layers, "mul add")
def layer_scale_after_a_permute(self, x):
    return self.one(x).permute(0, 2, 1).mul(self.scale.reshape(1, -1, 1)) + x.permute(0, 2, 1)


@case(Layers)
def sum_in_the_other_operands_order(self, x):
    return x.mT.contiguous().mT + self.one(x)


@case(Layers)
def product_that_is_returned_too(self, x):
    y = self.one(x)
    return F.relu(y), y


@case(Layers)
def product_that_is_read_twice(self, x):
    y = self.one(x)
    return F.relu(y) + y


@case(Layers)
def view_that_is_written(self, x):
    y = self.one(x)
    y.view(-1).relu_()
    return y


@case(Layers)
def input_that_is_written_after_it_is_read(self, x):
    h = x.detach() * 2
    y = F.linear(h, self.one.weight.detach())
    h += 1
    return F.relu(y) + h


@case(Layers)
def residual_that_is_written_in_place(self, x):
    h = x * 2
    alias = h.to(x.dtype)
    alias += self.one(x)
    return h


@case(Layers, "relu add")
def addition_after_the_activation(self, x):
    return self.two(F.relu(self.one(x)) + x) + x


@case(Layers, "softmax add")
def written_attention_with_windows(self, x):
    q, k, v = [each.view(8, 6, 2, 8).transpose(1, 2) for each in (x, x.cos(), x.sin())]
    scores = q @ k.transpose(-2, -1) + self.bias
    scores = scores.view(-1, 4, 2, 6, 6) + self.mask.unsqueeze(1).unsqueeze(0)
    return (scores.view(-1, 2, 6, 6).softmax(-1) @ v).transpose(1, 2)


@case(Layers, "softmax mul")
def written_attention(self, x):
    q = x.view(4, 6, 4, 8).transpose(1, 2)
    return torch.matmul(F.softmax(torch.matmul(q, q.transpose(2, 3)) * 0.3, dim=-1), q)


@case(Layers)
def attention_whose_weights_are_returned(self, x):
    q = x.view(4, 6, 4, 8).transpose(1, 2)
    weights = (q @ q.transpose(2, 3) / 3).softmax(-1)
    return weights @ q, weights


@case(Layers)
def heads_from_one_input(self, x):
    q, k, v = [f(x).view(4, 24, 2, 4).transpose(1, 2) for f in (self.one, self.two, self.three)]
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


@case(Layers)
def heads_by_unbind(self, x):
    q, k, v = self.one(x).reshape(4, 8, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind(0)
    return F.scaled_dot_product_attention(q, k, v)


@case(Layers)
def heads_by_split(self, x):
    parts = self.one(x).reshape(4, 8, 24).split(8, dim=2)
    return F.scaled_dot_product_attention(*[t.view(4, 8, 2, 4).transpose(1, 2) for t in parts])


@case(Layers)
def heads_in_another_order(self, x):
    q, k, v = self.one(x).reshape(4, 2, 12, 8).chunk(3, -2)
    return F.scaled_dot_product_attention(k, q, v) + F.scaled_dot_product_attention(q, k, v) * q


@case(Layers)
def heads_that_are_stacked_outermost(self, x):
    q, k, v = self.one(x).reshape(3, 4, 2, 8, 4).unbind(0)
    return F.scaled_dot_product_attention(q, k, v)


@case(Layers)
def written_attention_that_is_overwritten(self, x):
    q = x.view(4, 6, 4, 8).transpose(1, 2)
    return ((q @ q.transpose(2, 3)).softmax(-1) @ q).relu_()


@case(Layers)
def strided_input_that_is_written_afterwards(self, x):
    h = self.one(x).view(12, 8, 8)
    h += self.two(h.transpose(1, 2)).transpose(1, 2)
    return h


@case(Layers)
def term_that_is_written_afterwards(self, x):
    rows = x.view(-1, 8)
    term = rows * 2
    y = torch.addmm(term, rows, self.one.weight)
    term += 1
    return y + term


@case(Layers)
def cast_that_changes_nothing(self, x):
    return self.one(x) + (x.to(x.dtype) is x)


@case(Images)
def statistics_that_are_read_before(self, x):
    old = F.batch_norm(x.detach(), self.norm.running_mean, self.norm.running_var)
    return self.norm(x) + F.relu(old)


@case(Images)
def statistics_that_are_slices(self, x):
    mean, variance = self.norm.running_mean, self.norm.running_var
    first = F.batch_norm(x[:, :3], mean[:3], variance[:3], training=self.training)
    second = F.batch_norm(2 * x[:, :3], mean[:3], variance[:3], training=self.training)
    return self.one(x)[:, :3] + first + F.relu(second) + mean[:3].view(-1, 1, 1)


@case(Layers)
def strided_heads_that_are_written_afterwards(self, x):
    h = self.one(x).view(4, 6, 4, 8)
    q = h.transpose(1, 2)
    y = q @ q.transpose(2, 3)
    attended = (q @ q.transpose(2, 3) + self.mask[:, :, :]).softmax(-1) @ q
    h += 1
    return y, attended, h


@case(Layers)
def weights_on_the_left_of_what_is_written(self, x):
    h = self.one(x).view(12, 8, 8)
    h += self.two.weight @ h
    return h


@case(Layers)
def mask_that_is_written_afterwards(self, x):
    q, keep = x.view(4, 6, 4, 8).transpose(1, 2), self.mask > -1
    y = F.scaled_dot_product_attention(q, q, q, keep)
    keep.fill_(True)
    return y


@case(Images, "relu add")
def residual_block(self, x):
    y = self.norm(self.one(x))
    y += self.other(self.two(x))
    return F.relu(y, inplace=True)


@case(Images, "relu")
def one_norm_twice(self, x):
    return F.relu(self.norm(self.one(x)) + self.norm(self.two(x)))


@case(Images)
def statistics_that_are_read_afterwards(self, x):
    y = self.norm(x)
    return y + self.norm.running_mean.view(-1, 1, 1).expand(2, 4, 9, 9)


@case(Images, "silu")
def group_norm_and_activation(self, x):
    return F.max_pool2d(self.two(F.silu(self.groups(self.one(x)))), 2)


@case(Images, "hardtanh hardswish leaky_relu elu")
def other_activations(self, x):
    y = self.two(F.hardswish(self.two(F.hardtanh(self.one(x), 0.0, 0.5))))
    return F.elu(self.two(F.leaky_relu(y, 0.2)), 0.7) + F.leaky_relu(self.two(x), 0.3).flip(1)
