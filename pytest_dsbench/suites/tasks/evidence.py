"""Files as a judge gets them: text and pictures. Whatever needs parsing is opened in a sandbox."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pytest_dsbench.extend import Context, Image, Limits, Sandbox, SandboxSpec, WorkerSandbox, cut_middle, decode
from pytest_dsbench.suites.tasks.libraries import DEFAULT

MOST_CHARACTERS = 60_000
MOST_IMAGES = 8
_MOST_FILES = 40
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")
_CONVERTED = (*_PICTURES, ".pdf", ".xlsx", ".xlsm", ".docx", ".pptx", ".parquet")
KILLED = (-9, -15)
"""The exit codes of a process that a host may have ended, so that it deserves another try."""
_SCRIPT = Path(__file__).parent / "inside" / "showing.py"
_SPEC = SandboxSpec(DEFAULT, Limits(seconds=60), inputs={_SCRIPT.name: _SCRIPT})


@dataclass(frozen=True)
class Exhibit:
    """One text or file."""

    name: str
    text: str
    images: Sequence[Image] = ()


def exhibits_of(context: Context, files: Mapping[str, bytes]) -> list[Exhibit]:
    """The caller holds one of the run's graders. Of many files, those nearest to the top are shown."""
    names = sorted(files, key=lambda name: name.count("/"))
    with closing(WorkerSandbox(context.backend, _SPEC)) as sandbox:  # It starts only if a file needs it.
        exhibits = [_exhibit(sandbox, number, name, files[name]) for number, name in enumerate(names[:_MOST_FILES])]
    if rest := names[_MOST_FILES:]:
        exhibits.append(Exhibit(f"{rest[0]} and {len(rest) - 1} more files", "[not shown]"))
    return exhibits


def fitted(exhibits: Sequence[Exhibit], characters: int) -> list[str]:
    """Their texts in this many characters. Short ones stay whole, and the long ones share the rest."""
    texts: dict[int, str] = {}
    for place in sorted(range(len(exhibits)), key=lambda place: len(exhibits[place].text)):
        share = characters // (len(exhibits) - len(texts))
        texts[place] = cut_middle(exhibits[place].text, share)
        characters -= min(share, len(exhibits[place].text))
    return [texts[place] for place in range(len(exhibits))]


def as_text(data: bytes) -> str | None:
    """None for a binary file."""
    text = decode(data, "replace")
    return None if "\0" in text else text


def _exhibit(sandbox: Sandbox, number: int, name: str, data: bytes) -> Exhibit:
    ending = PurePosixPath(name).suffix.lower()
    if ending not in _CONVERTED:
        text = as_text(data)
        if text is None:
            return Exhibit(name, f"[a binary file of {len(data):,} bytes]")
        return Exhibit(name, cut_middle(text, MOST_CHARACTERS))
    sandbox.write(f"file{ending}", data)
    command = f"exec python input/{_SCRIPT.name} file{ending} {number} 2>/dev/null"
    finished = sandbox.run(command)
    if finished.exit_code in KILLED and not finished.limit:
        finished = sandbox.run(f"rm -rf {number}; {command}")
    if finished.exit_code or finished.limit:
        return Exhibit(name, f"[{len(data):,} bytes that cannot be opened as a {ending} file]")
    pictures = (sandbox.read(f"{number}/{page}.png", 8 << 20) for page in range(int(finished.output.split()[-1])))
    images = [Image(name, "image/png", picture) for picture in pictures]
    return Exhibit(name, sandbox.read(f"{number}/text", 8 << 20).decode(), images)
