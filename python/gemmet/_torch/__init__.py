"""gemmet's functions as PyTorch's operators. Nothing here is imported before torch is.

The extension runs a usual call itself. It hands one that needs a gradient, autocast or a tracer to
its Operator, which is built from a Description in `rules`:

    function -> Operator -+-> Recorder (autograd) -> the extension's kernel      eager
                          +-> torch.ops.gemmet.* -> Recorder -> kernel or fake   traced
"""
