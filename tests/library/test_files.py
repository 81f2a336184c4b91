"""What `export` writes, and what it refuses."""

import json
import re
import subprocess
import sys

import pytest
from exported import model_of, shipped
from libraries import SETTLING
from processes import output_of, start

import nndsl
from nndsl import ZooError
from nndsl.cli.main import main
from nndsl.library.platforms import PLATFORMS

SMALL = "x: input[3] -[identity]-> y: output(softmax)"
HOSTILE = ['*/ "a" \\ ??/', "naïve ☃\n#error", "${x}`</script>\u2028"]
EVERY_FILE = """
import hashlib, sys, nndsl
from nndsl.library.platforms import PLATFORMS
model = nndsl.parse("network N { x: input[3] -[identity]-> h: leaky(tanh, 0.5) -[identity]-> y: output }").compile()
for name, platform in PLATFORMS.items():
    for path in model.export(f"{sys.argv[1]}/{name}{platform.suffixes[-1]}", platform=name):
        print(path.name, hashlib.sha256(path.read_bytes()).hexdigest())
"""


def test_each_platform_links_and_has_the_same_bytes_in_another_process(tmp_path):
    """The linkers of shared libraries refuse an undefined symbol. The second process finds no kernel in its cache."""
    found = []
    for seed, cache in (("1", {}), ("2", {"NNDSL_CACHE": tmp_path / "cache"})):
        (tmp_path / seed).mkdir()
        found.append(output_of(start("-c", EVERY_FILE, tmp_path / seed, PYTHONHASHSEED=seed, **cache)))
    assert found[0] == found[1]
    assert len(found[0].splitlines()) == 2 * len(PLATFORMS) + 2  # with an import library, and a module's types


@pytest.mark.skipif(sys.platform != "linux", reason="calls gcc")
def test_names_stay_text_in_the_header_and_in_the_module(tmp_path):
    model = model_of("int: input[3] -[identity]-> größe: output(softmax); int -[identity]-> gr_e: output")
    model.preparation.classes = {"größe": HOSTILE}
    model.export(tmp_path / "my net.o")
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "my net.h"\nconst char *names[] = MY_NET_GR_E_OUT_CLASSES;\n'
        'int main(void) { printf("%s|%s|%s", names[0], names[1], names[2]); }\n'
    )
    subprocess.run(["gcc", "-std=c99", "-pedantic", "-Wall", "-Werror", "main.c"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out").decode() == "|".join(HOSTILE)

    module = model.export(tmp_path / "my #net.wasm")[1]
    program = f"""
        import * as net from {json.dumps(module.as_uri())};
        const model = await net.load(), y = new Float32Array(3);
        const tried = (...given) => {{ try {{ model.run(...given); }} catch (error) {{ return error.message; }} }};
        const calls = [[[1, 2], y, y, 1], [y, y, y], [y, [0, 0, 0], y, 1], [y, y, y, 1]];
        console.log(JSON.stringify([net.GR_E_OUT_CLASSES, ...calls.map((call) => tried(...call))]));
    """
    found = json.loads(subprocess.check_output(["node", "--input-type=module", "-e", program]))
    errors = ["int_in needs 3 values", "the count is out of range", "gr_e_out must be of the type Float32Array"]
    assert found == [HOSTILE, *errors, None]


@pytest.mark.skipif(sys.platform != "linux", reason="calls readelf")
def test_a_microcontroller_needs_no_helper_for_integers_of_64_bits(tmp_path):
    model = model_of("t: tokens[5] -> h: binary[4] -[identity, delayed(i)]-> y: output(sin); i: index")
    library, _ = model.export(tmp_path / "net.o", platform="cortex-m7", steps=8)
    listing = subprocess.check_output(["readelf", "--syms", "--arch-specific", library], text=True)
    assert re.findall(r"UND (\w+)", listing) == []
    assert "Tag_ABI_VFP_args: VFP registers" in listing


@pytest.mark.parametrize("name", SETTLING)
def test_a_network_that_settles_is_refused_by_name(name, tmp_path):
    with pytest.raises(ZooError, match=f"`{SETTLING[name]}` must settle"):
        shipped(name).export(tmp_path / "net.o")


@pytest.mark.parametrize(
    ("network", "file", "options", "message"),
    [
        (SMALL, "net.txt", {}, "cannot write a library to"),
        (SMALL, "3d.o", {}, "cannot be the start of a C function's name"),
        (SMALL, "nowhere/net.o", {}, "cannot write"),
        (SMALL, "net.o", {"platform": "linux-arm"}, "did you mean `linux-arm64`"),
        (SMALL, "net.dll", {"platform": "cortex-m7"}, "has no `.dll` files"),
        (SMALL, "net.o", {"platform": "cortex-m7", "cpu": "native"}, "not one for `cortex-m7`"),
        (SMALL, "net.o", {"cpu": "z80"}, "unknown processor `z80`"),
        (SMALL, "net.o", {"steps": 5}, "takes rows"),
        (SMALL, "net.o", {"shapes": {"x": [3]}}, "has all its sizes"),
        ("bidirectional", "net.o", {}, "runs backward.* a library must take whole sequences"),
        ("bidirectional", "net.o", {"steps": 0}, "at least 1"),
        ("recursive", "net.o", {}, "remembers all of its steps"),
        ("fully_convolutional", "net.o", {}, "needs the whole shape of"),
        ("x: input[2, ?] -[conv(3)]-> y: output[2]", "net.o", {"shapes": {"x": [3, 9]}}, "does not fit"),
        ("x: input[3] -> h: centred[3] -> y: output[1]", "net.o", {}, "each row depend on the others"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(network, file, options, message, tmp_path):
    model = (
        model_of(network, "cell centred { ports x; out = x - batch_mean(x) }") if " " in network else shipped(network)
    )
    with pytest.raises(ZooError, match=message):
        model.export(tmp_path / file, **options)
    assert not list(tmp_path.iterdir())


def test_a_header_of_the_users_own_is_kept(tmp_path):
    model = model_of(SMALL)
    for _ in range(2):
        header = model.export(tmp_path / "net.o")[1]
    header.write_text("int mine;")
    with pytest.raises(ZooError, match=r"net\.h is in the way"):
        model.export(tmp_path / "net.a")
    assert header.read_text() == "int mine;"


def test_no_other_library_loses_its_header_or_its_place(tmp_path):
    model = model_of("x: input[3] -[identity]-> h: leaky(tanh, 0.5) -[identity]-> y: output")
    before = model.export(tmp_path / "net.o", platform="cortex-m7")[1].read_text()
    model.export(tmp_path / "net.a", platform="cortex-m7")
    with pytest.raises(ZooError, match=r"net\.o would no longer fit .*net\.h"):
        model.export(tmp_path / "net.so")
    assert (tmp_path / "net.h").read_text() == before
    for _ in range(2):
        imports = model.export(tmp_path / "other.dll")[1]
    imports.write_text("mine")
    with pytest.raises(ZooError, match=r"other\.lib is in the way"):
        model.export(tmp_path / "other.dll")
    assert imports.read_text() == "mine"


def test_only_an_object_file_needs_no_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    model = model_of(SMALL)
    model.export(tmp_path / "net.o")
    with pytest.raises(ZooError, match="needs the extra `native`"):
        model.export(tmp_path / "net.a")


def test_the_command_lists_the_columns_and_classes_of_a_table(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("size,colour,kind\n" + "1.5,red,ant\n2.5,blue,bee\n" * 9)
    (tmp_path / "n.zoo").write_text("network N { x: input -> y: output(softmax); train backprop(epochs=1) }")
    assert main(["train", "n.zoo", "--data=t.csv", "--predict=kind", "--target=reference", "-o", "n.safetensors"]) == 0
    assert main(["compile", "n.safetensors", "--for", "cortex-m7", "-o", "bugs.o"]) == 0
    assert "wrote bugs.o, bugs.h" in capsys.readouterr().err
    header = (tmp_path / "bugs.h").read_text()
    assert '#define BUGS_X_IN_COLUMNS {"size", "colour=blue", "colour=red"}' in header
    assert '#define BUGS_Y_OUT_CLASSES {"ant", "bee"}' in header
    assert nndsl.load_model("n.safetensors").preparation.classes == {"y": ["ant", "bee"]}
    assert main(["compile", "n.zoo", "--shape=x=3", "--shape=y=2", "-o", "n.o"]) == 1
    assert "has not been trained" in capsys.readouterr().err
