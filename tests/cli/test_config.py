"""`headrace run --config`: what a file can say, what it is told when it is wrong, and SIGHUP."""

import inspect
import re
import shutil
from pathlib import Path

import attrs
import onnx
import pytest

import headrace
from headrace import Clips, Line, Motion, Source, Tracker, UsageError, Zone
from headrace.cli.config.reading import ConfigFile
from tests.cli.serving import TOP, cameras, serving
from tests.stages.models.networks import blob_detector
from tests.stages.sources.live.rtsp import reserved_port
from tests.streaming.watching import wait_for
from tests.support.paths import ROOT
from tests.watching.running import get

DOOR = '[sources.door]\ntarget = "blobs.mp4"\n'


def read(text, path="c.toml"):
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return ConfigFile(Path(path)).read()


def test_a_config_gives_the_lines_that_the_same_flags_give(headrace_run, here, monkeypatch):
    flags = (
        "--track --score 0.4 --fps 5 --start 0.4 --motion --tiles 2x1 --then bare.onnx --then-preset imagenet"
    )
    assert headrace_run(f"blobs.onnx blobs.mp4 {flags} --then-labels labels.txt -o flags") == 0
    Path("c.toml").write_text("""
        version = 1
        model = { source = "blobs.onnx", score = 0.4 }
        track = true
        then = { model = "colours" }
        output = { file = "config" }
        [models.colours]
        source = "bare.onnx"
        preset = "imagenet"
        labels = "labels.txt"
        [defaults]
        fps = 5
        start = 1
        [sources.blobs]
        target = "blobs.mp4"
        start = 0.4
        motion = true
        tiles = { columns = 2, rows = 1 }
    """)
    monkeypatch.chdir("/")  # paths are relative to the file
    assert headrace_run(f"--config {here}/c.toml") == 0
    lines = (here / "config").read_text().replace(f"{here}/", "")
    assert lines == (here / "flags").read_text()
    assert '"rot"' in lines


def test_a_source_takes_every_setting(here):
    job = read(f"""{TOP}
        track = {{ lost_seconds = 2 }}
        [models]
        own = "blobs.onnx"
        [[then]]
        model = "own"
        align = [[10, 10], false, [50, 10]]
        then = [{{ model = "colours.onnx", classes = ["red"] }}]
        [sources]
        short = "a.mp4"
        camera = 0
        off = false
        [sources.door]
        target = "rtsp://door/stream"
        fps = 2.5
        roi = [0, 0, 640, 360]
        start = 1
        end = 9
        absolute_frames = true
        mode = "live"
        weight = 2
        loop = true
        hwaccel = "auto"
        format = "rtsp"
        options = {{ rtsp_transport = "udp", buffer_size = 65536 }}
        timeout = 3
        retries = 1
        max_age = 0.5
        max_in_flight = 4
        model = "own"
        classes = "ball"
        score = 0.6
        motion = {{ refresh = 5 }}
        tiles = [3, 2]
        clips = {{ folder = "clips", before = 2, on = "enter" }}
        [[sources.door.zones]]
        name = "till"
        polygon = [[0, 0], [0.5, 0], [0.5, 1]]
        classes = ["ball", 1]
        [[sources.door.zones]]
        name = "sill"
        start = [0, 200]
        end = [640, 200]
    """)
    expected = Source(
        "rtsp://door/stream",
        fps=2.5,
        roi=(0, 0, 640, 360),
        start=1,
        end=9,
        absolute_frames=True,
        mode="live",
        weight=2,
        loop=True,
        hwaccel="auto",
        format="rtsp",
        timeout=3,
        retries=1,
        max_age=0.5,
        max_in_flight=4,
        options={"rtsp_transport": "udp", "buffer_size": "65536"},
        model=job.model,
        classes=["ball"],
        score=0.6,
        motion=Motion(refresh=5),
        tiles=(3, 2),
        clips=Clips("clips", before=2, on=["enter"]),
        zones=[
            Zone("till", [(0, 0), (0.5, 0), (0.5, 1)], classes=["ball", 1]),
            Line("sill", (0, 200), (640, 200)),
        ],
    )
    assert attrs.astuple(job.sources["door"], recurse=False) == attrs.astuple(expected, recurse=False)
    assert all(getattr(expected, each.name) != each.default for each in attrs.fields(Source))
    assert [(name, each.kind) for name, each in job.sources.items()][:-1] == [
        ("short", "file"),
        ("camera", "camera"),
    ]
    assert job.settings["track"] == Tracker(lost_seconds=2)
    (crops,) = job.settings["then"]
    assert (crops.align, crops.then[0].classes) == (((10, 10), None, (50, 10)), ("red",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{TOP}{DOOR}fsp = 5", "c.toml, sources.door.fsp: there is no such key. Did you mean 'fps'?"),
        (f"{TOP}{DOOR}Max-Age = 5", "sources.door.Max-Age: there is no such key. Did you mean 'max_age'?"),
        (f"{TOP}{DOOR}url = 5", "sources.door.url: there is no such key. Choose from target, fps,"),
        (
            f"{TOP}[source.a]\ntarget = 'a.mp4'",
            "c.toml, source: there is no such key. Did you mean 'sources'?",
        ),
        (f"{TOP}{DOOR}track = true", "sources.door.track: this key belongs at the top of the file"),
        (f"{TOP}fps = 5\n{DOOR}", "c.toml, fps: this key belongs under [defaults], or to one source."),
        (f"{TOP}preview = true\n{DOOR}", "c.toml, preview: this key belongs under [output]."),
        (f"{TOP}{DOOR}fps = '5'", "sources.door.fps: it must be a number, not text."),
        (f"{TOP}{DOOR}fps = -1", "sources.door: fps must be a number above 0, not -1."),
        (f"{TOP}{DOOR}start = 00:01:30", "sources.door.start: it must be a number, not a date or time."),
        (f"{TOP}{DOOR}loop = 1", "sources.door.loop: it must be true or false, not 1."),
        (f"{TOP}{DOOR}mode = 'Live'", "sources.door.mode: it cannot be 'Live'. Did you mean 'live'?"),
        (f"{TOP}{DOOR}zones = [{{name = 'a', poligon = []}}]", "zones[0].poligon: there is no such key. Did"),
        (f"{TOP}{DOOR}zones = [{{name = 'a', start = [0, 0]}}]", "zones[0]: the key 'end' is missing."),
        (f"{TOP}[sources.'a b']\nfps = 5", "sources.\"a b\": the key 'target' is missing."),
        (f"{TOP}{DOOR}zones = {{name = 'a', start = [0, 0], end = [1, 1]}}", "sources.door: The zones and"),
        (f"{TOP}[defaults]\nfps = 0\n{DOOR}", "c.toml, defaults: fps must be a number above 0"),
        (f'{TOP}[sources]\na = "C:\\tapes\\a.mp4"', "Write / or \\\\ for a backslash"),
        (f'{TOP}[sources]\na = "C:\\Users"', "(at line 4, column 10). Write / or \\\\ for a backslash"),
        (f"{TOP}[sources]\na = “a.mp4”", "(at line 4, column 5). Write straight quotes"),
        (f"{TOP}{DOOR}fps = 2,5", "(at line 5, column 8). Write a number with a point"),
        (f"{TOP}{DOOR}loop = True", "(at line 5, column 8). Write true or false"),
        (f"{TOP}{DOOR}fps\u00a0= 5", "(at line 5, column 4). Retype the line: it holds U+00A0"),
        (f"{TOP}[sources]\na = '${{NO_SUCH}}'", "sources.a: the environment has no variable 'NO_SUCH'"),
        (f"{TOP}[sources]\na = false", "c.toml: the key 'sources' is missing or empty."),
        (
            f"{TOP}{DOOR}[output]\nformat = 'json'",
            "output.format: it cannot be 'json'. Did you mean 'jsonl'?",
        ),
        (
            f"{TOP}then = {{model = 'color'}}\n{DOOR}[models]\ncolour = 'colours.onnx'",
            "Did you mean 'colour'?",
        ),
        (f"version = 1\nmodel = 'absent.onnx'\n{DOOR}", "c.toml, model: "),
        (f"version = 2\nnew = 1\n{DOOR}", "it has version 2, and this Headrace reads 1"),
        ("", "its first setting must be `version = 1`"),
        (f"{TOP}{DOOR}".encode("utf-16"), "it is not UTF-8 text"),
    ],
    ids=lambda each: repr(each[-24:]),
)
def test_a_mistake_is_named_with_its_place(here, text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        read(text)


def test_a_file_from_windows_reads_as_any_other(here):
    text = f"{TOP}[sources.'tür']\ntarget = 'blobs.mp4'  # café\nfps = 5"
    saved = read(text.replace("\n", " \r\n").encode("utf-8-sig"))
    assert repr(saved.sources) == repr(read(text).sources) == "{'tür': Source('blobs.mp4', fps=5)}"


def test_flags_choose_the_outputs_and_nothing_that_decides_the_results(headrace_run, here):
    read(f"{TOP}{DOOR}[output]\nfile = 'lines'")
    assert headrace_run("--config c.toml -o tracks --format mot") == 0
    assert Path("tracks/door.txt").read_text().count("\n") == 40
    assert not Path("lines").exists()
    for arguments, message in {"--fps 2": "no --fps", "a.onnx": "no MODEL", "-o c.toml": "overwrite"}.items():
        with pytest.raises(UsageError, match=message):
            headrace_run(f"--config c.toml {arguments}")


def test_sighup_changes_some_cameras_and_leaves_the_others_alone(here):
    steady = "steady = 'blobs.mp4'\n"
    with serving(cameras(f"{steady}changed = 'blobs.mp4'\ngone = 'blobs.mp4'")) as service:
        service.goes_on("gone")
        good = f"{steady}changed = 'a.mp4'\nnew = 'blobs.mp4'\n"
        assert "added new; restarted changed; removed gone" in service.reload(cameras(good))
        wait_for(lambda: service.goes_on("changed")["width"] == 64)
        gone = len(service.results("gone"))
        for bad, message in {
            cameras("steady = "): "not valid TOML",
            cameras(f"{good}late = {{ target = 'a.mp4', fsp = 1 }}"): "Did you mean 'fps'",
            cameras("a = { target = 'a.mp4', classes = 'cat' }"): "sources.a: The model has no class 'cat'",
        }.items():
            said = service.reload(bad)
            assert message in said
            assert "the earlier one stays in force" in said
        said = service.reload(cameras(good, f"{TOP}batch = 3\n"))
        assert "need a restart, and were left out: batch" in said
        assert "no source or model has changed" in said
        for stream in ("steady", "changed", "new"):
            service.goes_on(stream)
        assert len(service.results("gone")) == gone
        assert not service.results("other")
        frames = [each["frame"] for each in service.results("steady")]
        assert frames == sorted(set(frames))


def test_sighup_replaces_models_under_running_streams(here):
    def labels(stream):
        return {each["label"] for each in service.goes_on(stream)["detections"]}

    onnx.save(blob_detector(("rot", "blau")), "german.onnx")
    sources = """
        a = "blobs.mp4"
        b = {{ target = "blobs.mp4", model = "{}" }}
        c = {{ target = "a.mp4", classes = "{}" }}
    """
    with serving(cameras(sources.format("german.onnx", "ball"))) as service:
        assert (labels("a"), labels("b")) == ({"ball", "crate"}, {"rot", "blau"})
        shutil.copy("blobs.onnx", "english.onnx")
        shutil.copy("german.onnx", "blobs.onnx")
        assert "stays in force" in service.reload(cameras(sources.format("english.onnx", "ball")))
        assert (labels("a"), labels("b")) == ({"ball", "crate"}, {"rot", "blau"})
        said = service.reload(cameras(sources.format("english.onnx", "rot")))
        assert said == "Reloaded the config: replaced the model; replaced the model of b; restarted c\n"
        wait_for(lambda: (labels("a"), labels("b")) == ({"rot", "blau"}, {"ball", "crate"}))
        service.goes_on("c")
        for stream in "ab":
            frames = [each["frame"] for each in service.results(stream)]
            assert frames == sorted(set(frames))


def test_the_only_camera_can_be_changed(here):
    with serving(cameras("only = 'blobs.mp4'")) as service:
        service.goes_on("only")
        assert "restarted only" in service.reload(cameras("only = 'a.mp4'"))
        wait_for(lambda: service.goes_on("only")["width"] == 64)


def test_what_comes_from_the_environment_is_never_shown(here):
    secret = "s3cr3t"
    Path("blobs.mp4").rename(f"{secret}.mp4")
    with reserved_port() as port:
        sources = f"""
            file = "${{KEY}}.mp4"
            absent = "${{KEY}}/absent.mp4"
            password = "rtsp://me:${{KEY}}@127.0.0.1:{port}/a"
            path = "http://127.0.0.1:{port}/${{KEY}}/a.mjpg"
            header = {{ target = "http://127.0.0.1:{port}/", options = {{ headers = "Key: ${{KEY}}" }} }}
            whole = "${{URL}}"
            [output]
            preview = {{ port = 0 }}
            metrics = {{ port = 0 }}
        """
        with serving(cameras(sources), KEY=secret, URL=f"rtsp://127.0.0.1:{port}/{secret}") as service:
            assert service.goes_on("file")["source"] == "${KEY}.mp4"
            preview, metrics = re.findall(r"at (http\S+)", service.log())[:2]
            wait_for(lambda: sum(bool(x["error"]) for x in get(f"{preview}state").json()["streams"]) == 5)
            shown = [get(f"{preview}state").text, get(metrics).text]
            assert "hwaccel" in service.reload(
                cameras("a = { target = 'a.mp4', hwaccel = 1, mode = '${KEY}' }")
            )
            assert "mode" in service.reload(cameras("a = { target = 'a.mp4', mode = '${KEY}' }"))
    for text in [*shown, service.log(), Path("out").read_text()]:
        assert secret not in text


def test_the_manual_names_every_key():
    page = (ROOT / "docs/config.md").read_text(encoding="utf-8")
    keys = {*inspect.signature(headrace.stream).parameters, *attrs.fields_dict(Source)}
    for_python = {"images", "on_stream_end", "on_event", "keep_open"}
    assert {key for key in keys - for_python if not re.search(rf"`\[?{key}\]?`", page)} == set()
