"""Where in its own source a script is as it calls CUDA, and whether one of its loops has moved on."""

import linecache
import sys
import sysconfig
from itertools import islice
from numbers import Number
from pathlib import Path as FilePath
from types import CodeType, FrameType, ModuleType

from gpusim.importers.scripts.observation import Place, Source
from gpusim.importers.scripts.paths import Path, Position, path_of
from gpusim.importers.scripts.source import Code

# Their Python is the way into CUDA. Any other package counts as the script's own code.
_FRAMEWORKS = {
    *("numba", "numba_cuda", "numba_cuda_mlir", "cuda", "cupti", "numpy"),
    *("cupy", "cupyx", "torch", "triton", "jax", "jaxlib"),
}
# What runs below these is being traced or compiled, and is not the source that it seems to be.
_COMPILERS = ("/torch/_dynamo/", "/jax/_src/")
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_OURS = tuple(str(FilePath(__file__).parents[1] / name) for name in ("recording", "runtime"))
_MOST_NEIGHBOURING_LINES = 5_000  # Following values through this many takes about a second.
_OWN, _LIBRARY, _COMPILER = range(3)


class Stacks:
    def __init__(self) -> None:
        self.sources: list[Source] = []
        self.stacks: list[tuple[Place, ...]] = [()]
        self.code = Code(self.sources)
        self._files: dict[str, int] = {}
        self._kinds: dict[str, int] = {}
        self._known: dict[tuple[tuple[int, int], ...], tuple[int, Path]] = {}
        self._codes: list[CodeType] = []  # kept alive, since they are known by their ids
        self._loaded_before = set(sys.modules)
        self._counters: dict[int, list[tuple[Position, object]]] = {}

    def own_frames(self, frame: FrameType | None) -> list[FrameType]:
        """The script's own frames, outermost first."""
        frames: list[FrameType] = []
        is_comprehension = False
        while frame:
            file = frame.f_code.co_filename
            kind = self._kinds[file] if file in self._kinds else self._kind(file)
            if kind == _COMPILER:
                frames.clear()
            elif kind == _OWN and not is_comprehension:  # Only some versions of Python give one a frame.
                frames.append(frame)
            is_comprehension = frame.f_code.co_name in _COMPREHENSIONS
            frame = frame.f_back
        return frames[::-1]

    def locate(self, frames: list[FrameType]) -> tuple[int, Path | None]:
        """The stack's number and its path."""
        if not frames:
            return 0, None
        key = tuple([(id(frame.f_code), frame.f_lasti) for frame in frames])
        if key not in self._known:
            self._codes += [frame.f_code for frame in frames]
            self.stacks.append(tuple(map(self._place, frames)))
            self._known[key] = len(self.stacks) - 1, path_of(self.stacks[-1], self.code)
        return self._known[key]

    def turned(self, frames: list[FrameType], path: Path | None, thread: int) -> int:
        """The outermost loop whose variable has changed since this was last asked for the thread, or -1."""
        if path is None:
            return -1
        counters: list[tuple[Position, object]] = [
            (loop, name and _identity(frames[len(loop.callers)].f_locals.get(name)))
            for loop, name in zip(path.loops, path.counters, strict=True)
        ]
        before, self._counters[thread] = self._counters.get(thread, []), counters
        for depth, ((loop, value), (earlier_loop, earlier)) in enumerate(zip(counters, before, strict=False)):
            if loop != earlier_loop:
                break
            if value != earlier and value is not None and earlier is not None:
                return depth
        return -1

    def add_neighbours(self) -> None:
        """Adds the modules that the script imported and that are not installed, since results may go through them.

        Those in the shallowest folders come first, and of these the shortest, as far as the bound allows.
        """
        files = []
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if type(module) is ModuleType else None
            is_new = name == "__main__" or name not in self._loaded_before
            is_local = isinstance(file, str) and file.endswith(".py") and "-packages/" not in file
            if file and is_new and is_local and file not in self._files and self._kind(file) == _OWN:
                files.append((name.count("."), len(linecache.getlines(file)), file))
        room = _MOST_NEIGHBOURING_LINES
        for _, lines, file in sorted(files):
            if lines <= room:
                room -= lines
                self._number(file)

    def _number(self, file: str) -> int:
        if file not in self._files:
            self._files[file] = len(self.sources)
            self.sources.append(Source(file, "".join(linecache.getlines(file))))
        return self._files[file]

    def _kind(self, file: str) -> int:
        _, is_installed, inside = file.rpartition("-packages/")
        # One may be installed anywhere, as with `pip install --target` or from its source.
        folders = (
            folder for name in _FRAMEWORKS for folder in getattr(sys.modules.get(name), "__path__", ())
        )
        is_framework = any(file.startswith(f"{folder}/") for folder in folders) or (
            is_installed and inside.partition("/")[0] in _FRAMEWORKS
        )
        is_standard = not is_installed and file.startswith((_STANDARD_LIBRARY, *_OURS))
        if any(folder in file for folder in _COMPILERS):
            kind = _COMPILER
        else:
            kind = _LIBRARY if is_framework or is_standard or not FilePath(file).is_file() else _OWN
        self._kinds[file] = kind
        return kind

    def _place(self, frame: FrameType) -> Place:
        file = self._number(frame.f_code.co_filename)
        line, end_line, column, end_column = next(
            islice(frame.f_code.co_positions(), frame.f_lasti // 2, None)
        )
        line = line or frame.f_code.co_firstlineno
        return Place(file, line, column or 0, end_line or line, end_column or 0)


def _identity(value: object) -> int | None:
    """Differs between two values that a loop's variable takes one after the other, without keeping either alive."""
    if value is None:
        return None
    return hash(value) if isinstance(value, Number | str) else id(value)
