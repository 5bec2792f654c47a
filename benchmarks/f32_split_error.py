"""Compare the errors of f32_split (bf16x3) and cuBLAS's f32, against f64 in the Frobenius norm.

PYTHONPATH=build/python python3 benchmarks/f32_split_error.py
"""

import torch

import gemmet

SHAPES = ((4096, 128), (1024, 1024), (512, 65536), (2048, 2048), (4096, 4096), (8192, 8192))


def drawn(kind: str, rows: int, columns: int) -> torch.Tensor:
    values = (torch.rand if kind == "positive" else torch.randn)(rows, columns, device="cuda")
    if kind == "wide":
        values *= torch.randint_like(values, -60, 61).exp2()
    return values


def main() -> None:
    torch.backends.cuda.matmul.allow_tf32 = False
    print(f"{'inputs':<9} {'m, n':>5} {'k':>6} {'f32_split':>10} {'cuBLAS':>10} {'ratio':>6}")
    for kind in ("normal", "positive", "wide"):
        for size, depth in SHAPES:
            a, b = drawn(kind, size, depth), drawn(kind, depth, size)
            right = a.double() @ b.double()
            results = (gemmet.matmul(a, b, precision="f32_split"), a @ b)
            own, theirs = (float((result - right).norm() / right.norm()) for result in results)
            print(
                f"{kind:<9} {size:>5} {depth:>6} {own:>10.1e} {theirs:>10.1e} {own / theirs:>6.2f}"
            )


if __name__ == "__main__":
    main()
