"""``view`` on images, good and bad, in real sandboxes."""

import asyncio
import json
import struct
from base64 import b64encode
from contextlib import closing

import pytest
from model_server import ModelServer, call
from view.kit import chromium, tab, viewing

from pytest_dsbench import Bench
from pytest_dsbench.extend import SandboxSpec, ToolError, WorkerSandbox, view_image
from pytest_dsbench.providers.probing import trial_image

WHITE = trial_image().data
DRAW = """
import os
from PIL import Image
red = Image.new("RGB", (40, 30), "red")
for name in ("a.png", "a.JPG", "a.gif", "a.webp", "a.bmp", "a.tiff", "-it's $here.png"):
    red.save(name)
red.save("unnamed", "PNG")
red.save("jpeg.png", "JPEG")
red.convert("CMYK").save("cmyk.jpg")
Image.new("I;16", (40, 30), 128 * 257).save("deep.png")
Image.new("RGBA", (40, 30)).save("clear.png")
Image.new("RGB", (9000, 90)).save("wide.png")
Image.frombytes("RGB", (1500, 1500), os.urandom(1500 * 1500 * 3)).save("noise.png", compress_level=0)
Image.new("1", (20000, 20000)).save("bomb.png")
"""


@pytest.fixture(scope="module")
def bench():
    with Bench(data="starter", max_turns=10_000) as bench:
        yield bench


@pytest.fixture(scope="module")
def episode(bench):
    with bench.episode(bench.tasks("modeling")[0]) as episode:
        episode.sandbox.write("draw.py", DRAW.encode())
        setup = "python draw.py; truncate -s 40M huge.png; head -c 700 a.JPG | head -c -40 > cut.jpg; mkdir folder.png"
        assert episode.sandbox.run(f"{setup}; echo 'exit(3)' | tee json.py > PIL.py").output == ""
        for name, data in {"text.png": b"a,b\n", "empty.png": b"", "cut.png": WHITE[:200]}.items():
            episode.sandbox.write(name, data)
        yield episode


def view(episode, path):
    return episode.call_with_images("view", path=path)


def test_a_fit_image_is_shown_as_it_is_and_call_gives_text(episode):
    for path, kind in {"a.png": "png", "-it's $here.png": "png", "unnamed": "png", "jpeg.png": "jpeg"}.items():
        [image] = view(episode, path).images
        assert (image.name, image.media_type, image.data) == (path, f"image/{kind}", episode.sandbox.read(path, 9999))
    assert episode.call("view", path="a.JPG") == "[a.JPG is an image of 40 x 30 pixels]"
    assert asyncio.run(episode.acall_with_images("view", path="a.png")) == view(episode, "a.png")
    assert episode.call("view", path="folder.png") == "[folder.png is an empty folder]"


def test_others_become_opaque_png(episode):
    colors = dict.fromkeys(("a.gif", "a.bmp", "a.tiff", "a.webp", "cmyk.jpg"), (255, 0, 0))
    colors |= {"deep.png": (128, 128, 128), "clear.png": (255, 255, 255)}
    for path in colors:
        [image] = view(episode, path).images
        assert image.media_type == "image/png"
        episode.sandbox.write(f"shown/{path}", image.data)
    code = f"from PIL import Image; print([list(Image.open(p).getpixel((9, 9))) for p in {list(colors)}])"
    pixels = json.loads(episode.sandbox.run(f'cd shown; python -c "{code}"').output)
    assert pixels == [pytest.approx(color, abs=3) for color in colors.values()]


def test_a_large_image_is_shrunk(episode):
    wide = view(episode, "wide.png")
    assert wide.text == "[wide.png is an image of 9,000 x 90 pixels, shrunk to 1,568 on its longer side]"
    assert struct.unpack_from(">II", wide.images[0].data, 16) == (1568, 16)
    [noise] = view(episode, "noise.png").images
    assert (noise.media_type, len(noise.data) <= 1 << 20) == ("image/jpeg", True)


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("text.png", "its content is none of PNG"),
        ("empty.png", "its content is none of PNG"),
        ("cut.png", "truncated"),
        ("cut.jpg", "cannot be shown as an image"),
        ("bomb.png", "exceeds limit"),
        ("huge.png", "the limit is 33,554,432"),
        ("/etc/passwd.png", "leads outside"),
    ],
)
def test_a_bad_image_is_a_complaint(episode, path, cause):
    output = view(episode, path)
    assert (output.text[:6], cause in output.text, output.images) == ("error:", True, ()), output.text


def test_an_episode_has_an_allowance_of_images(episode, monkeypatch):
    monkeypatch.setattr("pytest_dsbench.core.episode.MAX_IMAGE_BYTES", 0)
    assert "has used up" in view(episode, "a.png").text
    assert "import os" in view(episode, "draw.py").text


def test_without_pillow_a_sound_png_is_shown(bench):
    backend = bench.suites["modeling"].context.backend
    backend().prepare((), print)
    with closing(WorkerSandbox(backend, SandboxSpec())) as sandbox:
        sandbox.write("a.png", WHITE)
        assert view_image(sandbox, "a.png").images[0].data == WHITE
        for bad in (WHITE[:12], WHITE[:-5], WHITE[:60] + b"!" + WHITE[61:], b"\xff\xd8\xff"):
            sandbox.write("a.png", bad)
            with pytest.raises(ToolError, match=r"damaged|without the package pillow"):
                view_image(sandbox, "a.png")


@pytest.mark.slow
def test_an_agent_sees_its_chart_and_so_does_the_reader_of_the_report(project):
    plot = "python -c \"import matplotlib.pyplot as p; p.plot([1, 4, 2]); p.savefig('chart.png')\""
    replies = [call("bash", command=plot), call("view", path="chart.png")]
    replies.append(call("answer", path_to_submission="input/test.csv"))
    with ModelServer(lambda request: replies[len(request.results)]) as server:
        run = project.pytest("--agent=test-model", "-k", "ferry-delays", env=server.env)
    url = server.requests[-1].messages[-1]["content"][1]["image_url"]["url"]
    assert url.startswith(f"data:image/png;base64,{b64encode(WHITE[:6]).decode()}")
    with chromium() as browser, viewing(project, run.folder) as viewer:
        for address in ((run.folder / "report.html").as_uri(), viewer):
            with tab(browser) as page:
                page.goto(address)
                if address == viewer:
                    page.locator("a.run").first.click()
                page.get_by_text("ferry-delays").first.click()
                image = page.locator("[data-kind=result] img")
                assert (image.get_attribute("src"), image.evaluate("image => image.naturalWidth")) == (url, 640)
