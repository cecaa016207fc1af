"""C++ programs that read a value back in each iteration. Each is a .cu file here; forms.cuh rewrites them."""

from collections.abc import Sequence

SIZES: dict[str, Sequence[str]] = {
    "red_black": ("256", "1536"),
    "power_method": ("512", "2048"),
    "shortest_paths": ("30000", "300000"),
    "mean_shift": ("25000", "100000"),
}
FORMS = (
    "graph",
    "dependent-launch",
    "graph-while",
    "persistent",
    *(
        f"fewer-syncs:every={every}{more}"
        for every in (10, 25, 50)
        for more in ("", " + dependent-launch", " + graph", " + dependent-launch + graph")
    ),
)
