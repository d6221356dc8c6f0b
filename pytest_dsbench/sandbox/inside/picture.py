"""Run as a script: checks an image, and copies it in a form and a size that model APIs take.

Its arguments are the image's path, the longest side and the most bytes. Its last line is the copy's path and the
image's size as JSON or, with exit code 1, what is wrong with the image.
"""

import io
import json
import os
import struct
import sys
import zlib
from importlib.util import find_spec
from pathlib import Path

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")
_ORIENTATION = 0x0112
_PNG = b"\x89PNG\r\n\x1a\n"


def fitted(data: bytes, longest: int, most_bytes: int) -> tuple[bytes, tuple[int, int]]:
    """The image as PNG or JPEG, unchanged if it will do, and its original size."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError:
        raise ValueError(f"its content is none of {', '.join(_FORMATS)}") from None
    image.load()
    is_usual = image.format in ("PNG", "JPEG") and image.mode in ("L", "P", "RGB", "RGBA")
    is_upright = image.getexif().get(_ORIENTATION, 1) == 1
    is_small = max(image.size) <= longest and len(data) <= most_bytes
    # Converting would clip 16 bits to 8, which leaves nearly all of it white.
    source = image.point(lambda value: value / 257) if image.mode == "I;16" else image
    colored = ImageOps.exif_transpose(source).convert("RGBA")
    is_opaque = colored.getchannel("A").getextrema()[0] == 255
    if is_usual and is_upright and is_small and is_opaque:
        return data, image.size
    size = colored.size
    colored.thumbnail((longest, longest))
    # Servers may show what is transparent as black, which hides a chart's black text.
    flat = Image.new("RGB", colored.size, "white")
    flat.paste(colored, mask=colored)
    for kind, quality in (("PNG", 0), ("JPEG", 85), ("JPEG", 40)):
        copy = io.BytesIO()
        flat.save(copy, kind, quality=quality)
        if copy.tell() <= most_bytes:
            break
    return copy.getvalue(), size


def checked_png(data: bytes, longest: int, most_bytes: int) -> tuple[bytes, tuple[int, int]]:
    """``fitted`` for a sandbox without Pillow, which can only pass on a sound and small PNG file."""
    if not data.startswith(_PNG):
        raise ValueError("without the package pillow, only PNG files can be shown")
    size = struct.unpack_from(">II", data, 16)
    if max(size) > longest or len(data) > most_bytes:
        raise ValueError(f"without the package pillow, the limits are {longest} pixels a side and {most_bytes:,} bytes")
    place, kind, pixels = len(_PNG), b"", b""
    while kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, place)
        end = place + 8 + length
        if data[end : end + 4] != struct.pack(">I", zlib.crc32(data[place + 4 : end])):
            raise ValueError("it is damaged or incomplete")
        if kind == b"IDAT":
            pixels += data[place + 8 : end]
        place = end + 4
    zlib.decompress(pixels)
    return data, size


def main(path: str, longest: str, most_bytes: str) -> None:
    prepare = fitted if find_spec("PIL") else checked_png
    copy = Path(os.environ["TMPDIR"], ".viewed-image")
    try:
        data, size = prepare(Path(path).read_bytes(), int(longest), int(most_bytes))
        copy.unlink(missing_ok=True)
        copy.write_bytes(data)
    except struct.error:
        sys.exit("it is damaged or incomplete")
    except Exception as problem:  # Decoders raise all kinds.
        sys.exit(str(problem) or type(problem).__name__)
    sys.stdout.write(json.dumps([str(copy), *size]))


if __name__ == "__main__":
    main(*sys.argv[1:])
