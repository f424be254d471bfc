import gc
import io
import json
import os
import pickle
import random
import sys
import zlib
from pathlib import Path

import pytest
import safetensors.torch
import torch

import minidgl
from minidgl import DGLError, load_graphs, save_graphs
from minidgl.files import checked
from minidgl.files.saved import load_labels

DTYPES = (
    "bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 float16 bfloat16 float32 float64 "
    "complex64 complex128 float8_e4m3fn float8_e5m2"
)


def molecule(n, idtype=torch.int64):
    g = minidgl.graph((torch.arange(n).flip(0), torch.arange(n) // 2), num_nodes=n, idtype=idtype)
    g.ndata["x"] = torch.arange(2.0 * n).view(n, 2)
    g.ndata["train_mask"] = torch.arange(n) % 2 == 0
    g.edata["w"] = torch.arange(n).double() + 0.5
    return g


def mixed():
    """Graphs of several kinds, interleaved. `version-1.graphs` holds these, so keep them."""
    shop = minidgl.heterograph({("user", "buys", "item"): ([0, 1], [3, 0])}, {"user": 3, "item": 5})
    shop.srcdata["x"], shop.dstdata["x"] = torch.tensor([1, 2, 3]), torch.ones(5, 0)
    shop.edata["z"] = torch.tensor([1 + 2j, 3j])
    empty = minidgl.graph([], num_nodes=2)
    graphs = [molecule(3), shop, molecule(0), empty, molecule(2, torch.int32), molecule(5)]
    looped = minidgl.add_self_loop(minidgl.batch([molecule(3), molecule(0), molecule(2)]))
    overruled = minidgl.batch([molecule(2), molecule(2)])
    overruled.set_batch_num_edges([1, 3])
    block = minidgl.heterograph({("a", "_E", "b"): ([0, 2], [1, 0])})
    block.state.types, block.state.is_block = ("_N", "_E", "_N"), True
    return [*graphs, looped, overruled, minidgl.batch([shop, shop]), block]


@pytest.fixture
def path(tmp_path):
    save_graphs(tmp_path / "g.bin", mixed(), {"y": torch.tensor([7, 9])})
    return tmp_path / "g.bin"


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("picked", [None, [], [5, 1, 7, 0, 5], torch.tensor([2]), range(3, 6)])
def test_round_trip(path, contents, picked, mmap):
    graphs, labels = load_graphs(path, picked, mmap=mmap)
    expected = mixed() if picked is None or not len(picked) else [mixed()[i] for i in picked]
    assert list(map(contents, graphs)) == list(map(contents, expected))
    assert labels["y"].tolist() == load_labels(path)["y"].tolist() == [7, 9]


@pytest.mark.parametrize("dtype", DTYPES.split())
def test_every_dtype(tmp_path, contents, dtype):
    graphs = [molecule(3), molecule(4)]
    for g in graphs:
        g.ndata["x"] = g.ndata["x"].to(getattr(torch, dtype))
    if g.ndata["x"].dtype not in safetensors.torch._SIZE and "complex" not in dtype:
        with pytest.raises(DGLError, match=f"cannot store torch.{dtype}; upgrade"):
            save_graphs(tmp_path / "g", graphs)
        return
    save_graphs(tmp_path / "g", graphs, {"scalar": graphs[0].ndata["x"][1, 1]})
    loaded, labels = load_graphs(tmp_path / "g")
    assert list(map(contents, loaded)) == list(map(contents, graphs))
    assert (labels["scalar"].shape, labels["scalar"].dtype) == ((), getattr(torch, dtype))


@pytest.mark.parametrize("name", ["z", "z" * 5])
def test_complex_fields_are_aligned_wherever_the_file_has_them(tmp_path, name):
    for count in 1, 2:
        g = molecule(3)
        g.ndata[name] = torch.randn(3, dtype=torch.complex128)
        save_graphs(tmp_path / "g", g, {"before": torch.arange(count)})
        z = load_graphs(tmp_path / "g", mmap=True)[0][0].ndata[name]
        assert z.data_ptr() % 16 == 0 and torch.equal(z, g.ndata[name])


def test_views_shared_tensors_and_odd_names(tmp_path, contents):
    g, x = molecule(3), torch.randn(3, 3, requires_grad=True)
    g.ndata.update({"a": x, "b": x, "t": x.T, "": x[:, 0], "é/ü": torch.ones(1).expand(3)})
    g.ndata["conj"] = torch.randn(3, dtype=torch.complex64).conj()
    save_graphs(str(tmp_path / "new" / "folder" / "g"), g, {"a": x}, formats="csr")
    [loaded], _ = load_graphs(tmp_path / "new" / "folder" / "g")
    assert contents(loaded) == contents(g) and list(loaded.ndata) == list(g.ndata)


def test_a_batch_comes_back_as_one(tmp_path):
    save_graphs(tmp_path / "g", minidgl.add_self_loop(minidgl.batch([molecule(3), molecule(60)])))
    [g], _ = load_graphs(tmp_path / "g")
    assert [(m.num_nodes(), m.num_edges()) for m in minidgl.unbatch(g)] == [(3, 6), (60, 120)]


def test_version_1_stays_readable(contents):
    graphs, labels = load_graphs(Path(__file__).with_name("version-1.graphs"))
    assert list(map(contents, graphs)) == list(map(contents, mixed()))
    assert labels["y"].tolist() == [7, 9]


def test_no_graphs(tmp_path):
    save_graphs(tmp_path / "g", [])
    assert load_graphs(tmp_path / "g") == ([], {})


def test_large_fields(tmp_path):
    g = minidgl.rand_graph(1100, 5000)
    g.ndata["x"] = torch.randn(1100, 1001)
    save_graphs(tmp_path / "g", g)
    assert torch.equal(load_graphs(tmp_path / "g")[0][0].ndata["x"], g.ndata["x"])


def test_a_loaded_graph_does_not_carry_the_others(tmp_path):
    save_graphs(tmp_path / "g", [molecule(20)] * 200)
    g = load_graphs(tmp_path / "g")[0][7]
    assert len(pickle.dumps(g)) < 2 * len(pickle.dumps(molecule(20)))


@pytest.mark.parametrize("mmap", [False, True])
def test_only_mmap_looks_into_the_file(tmp_path, mmap):
    save_graphs(tmp_path / "g", molecule(50))
    [g], _ = load_graphs(tmp_path / "g", mmap=mmap)
    with open(tmp_path / "g", "r+b") as file:
        file.seek(file.read().index(g.ndata["x"].numpy().tobytes()) + 4)
        file.write(bytes(4))
    assert g.ndata["x"][0, 1] == (0 if mmap else 1)


def test_mapped_fields_can_be_edited_and_saved_over_their_file(path):
    before = path.read_bytes()
    graphs, _ = load_graphs(path, mmap=True)
    graphs[0].ndata["x"].add_(1)
    assert path.read_bytes() == before
    save_graphs(path, graphs[0])
    assert graphs[5].ndata["x"][4, 1] == 9
    assert load_graphs(path)[0][0].ndata["x"][0].tolist() == [1, 2]


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def disk_full(tensors, name, metadata):
        Path(name).write_bytes(b"half")
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(safetensors.torch, "save_file", disk_full)
    with pytest.raises(DGLError, match=r"g\.bin: No space"):
        save_graphs(path, molecule(2))
    assert path.read_bytes() == before and os.listdir(path.parent) == ["g.bin"]


def test_permissions_and_links_are_kept(path):
    (path.parent / "plain").touch()
    assert path.stat().st_mode == (path.parent / "plain").stat().st_mode
    path.chmod(0o640)
    (path.parent / "link").symlink_to(path)
    save_graphs(path.parent / "link", molecule(2))
    assert path.stat().st_mode & 0o777 == 0o640 and len(load_graphs(path)[0]) == 1


def test_bad_arguments(path):
    g, sparse, numbered = molecule(2), molecule(2), molecule(2)
    sparse.ndata["x"], numbered.edata[3] = torch.eye(2).to_sparse(), torch.ones(2)
    for call, message in [
        (lambda: save_graphs(g, path), "filename must be a path"),
        (lambda: save_graphs(path.parent, g), "folder"),
        (lambda: save_graphs(path, [g, 3]), "g_list .* builtins.int"),
        (lambda: save_graphs(path, g, torch.ones(2)), "give a dict"),
        (lambda: save_graphs(path, g, {"y": [1]}), "'y' to a list"),
        (lambda: save_graphs(path, g, formats="cs"), "formats='cs'"),
        (lambda: save_graphs(path, sparse), "'x' of ndata.*to_dense"),
        (lambda: save_graphs(path, numbered), "field 3"),
        (lambda: load_graphs(path, [10]), "holds 10, but there are 10 graphs"),
        (lambda: load_graphs(path, [-1]), "holds -1"),
        (lambda: load_graphs(path.parent / "none"), "none: there is no such file"),
    ]:
        with pytest.raises(DGLError, match=message):
            call()
    assert len(load_graphs(path)[0]) == 10 and gc.isenabled()


def test_foreign_files(path):
    for content in b"", b"src,dst\n0,1\n", pickle.dumps([1, 2, 3]):
        path.write_bytes(content)
        with pytest.raises(DGLError, match=r"g\.bin: it is not a file that save_graphs wrote"):
            load_graphs(path)
    safetensors.torch.save_file({"weight": torch.ones(2)}, path)
    with pytest.raises(DGLError, match="save_graphs did not write it"):
        load_graphs(path)


def rewrite(path, change):
    """Edit a file's description and tensors, and give it checksums that fit."""
    tensors = {k: x.clone() for k, x in safetensors.torch.load_file(path).items() if k != "sums"}
    about = checked.File(path).about
    tensors |= {name: torch.view_as_complex(tensors[name]) for name in about["complex"]}
    change(about, tensors)
    checked.write(path, tensors, about)


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda about, t: about.update(version=4), "newer minidgl"),
        (lambda about, t: t["0/1/src"][0].fill_(3), "node that it does not have"),
        (lambda about, t: t["0/1/dst"][4].fill_(-1), "node that it does not have"),
        (lambda about, t: t["3/sizes"][0, 0].fill_(2**40), "number of nodes or edges"),
        (lambda about, t: t["3/sizes"][0, 0].fill_(4), "needs 4 rows"),
        (lambda about, t: t["kinds"][0].fill_(2**31 - 1), "unknown kind"),
        (lambda about, t: t["4/batch"][0].fill_(2), "sizes do not add up"),
    ],
)
def test_wrong_contents_under_right_checksums(path, change, message):
    rewrite(path, change)
    with pytest.raises(DGLError, match=message):
        load_graphs(path)


def test_fuzz_bytes(path, contents, damaged):
    """Checksums make every damage an error, but that to the header's padding."""
    expected = list(map(contents, mixed()))
    for content in damaged(path.read_bytes(), 400):
        path.write_bytes(content)
        try:
            graphs, labels = load_graphs(path)
        except DGLError as error:
            assert str(path) in str(error)
        else:
            assert list(map(contents, graphs)) == expected and labels["y"].tolist() == [7, 9]


def test_fuzz_values_under_right_checksums(path, check_sound):
    rng, clean, refused = random.Random(0), path.read_bytes(), 0

    def change(about, tensors):
        name = rng.choice([k for k in sorted(tensors) if "data/" not in k and tensors[k].numel()])
        x = tensors[name].view(-1)
        x[rng.randrange(len(x))] = rng.choice([-1, 0, 1, 2, 7, 2**31 - 1, torch.iinfo(x.dtype).max])
        tensors[name] = rng.choice([tensors[name]] * 5 + [x[1:].clone(), x.float(), x[0].clone()])

    for _ in range(200):
        path.write_bytes(clean)
        rewrite(path, change)
        try:
            graphs, _ = load_graphs(path, rng.choice([None, [5, 1]]), mmap=rng.random() < 0.5)
        except DGLError as error:
            assert str(path) in str(error)
            refused += 1
        else:
            check_sound(graphs)
    assert 50 < refused < 200


def typed_graphs(typed_graph):
    """`version-2.graphs` holds these, so keep them."""
    a, b = typed_graph(minidgl), typed_graph(minidgl, 4)
    block = minidgl.to_block(a, {"user": [1], "item": [2, 0]})
    for frame in [
        *(block.srcnodes[t].data for t in block.srctypes),
        *(block.dstnodes[t].data for t in block.dsttypes),
    ]:
        frame.pop(minidgl.NID)
    overruled = minidgl.batch([a, a])
    overruled.set_batch_num_edges(dict(zip(a.canonical_etypes, ([0, 0], [1, 3], [1, 1]))))
    return [a, molecule(3), b, minidgl.batch([a, b]), block, a.int(), overruled]


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("picked", [None, [2, 4, 3, 0, 6]])
def test_several_relations(tmp_path, contents, typed_graph, picked, mmap):
    graphs = typed_graphs(typed_graph)
    save_graphs(tmp_path / "g", graphs)
    expected = [contents(graphs[i]) for i in picked or range(len(graphs))]
    for path in tmp_path / "g", Path(__file__).with_name("version-2.graphs"):
        assert list(map(contents, load_graphs(path, picked, mmap=mmap)[0])) == expected


def test_categories_are_saved(tmp_path):
    graphs = [molecule(2), molecule(2), molecule(2)]
    for g, words in zip(graphs, ["ab", "cd", None]):
        g.ndata["y"] = minidgl.structure.categories.with_words(torch.tensor([1, 0]), words)
    save_graphs(tmp_path / "g", graphs)
    found = load_graphs(tmp_path / "g", [1, 0])[0]
    assert [minidgl.categories(g.ndata["y"]) for g in found] == [["c", "d"], ["a", "b"]]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("mmap", [False, True])
def test_picked_graphs_are_never_damaged(path, contents, damaged, version, mmap):
    clean = (Path(__file__).with_name("version-1.graphs") if version == 1 else path).read_bytes()
    expected, refused = [contents(mixed()[i]) for i in (5, 1, 6)], 0
    for content in damaged(clean, 100, range(8 + int.from_bytes(clean[:8], "little"), len(clean))):
        (copy := path.with_name(f"{zlib.crc32(content)}")).write_bytes(content)
        try:
            assert list(map(contents, load_graphs(copy, [5, 1, 6], mmap=mmap)[0])) == expected
        except DGLError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize("damage", ["zeros", "swap"])
def test_only_the_rows_that_are_picked_are_read(tmp_path, damage):
    graphs = [minidgl.graph(([0], [1])) for _ in range(3)]
    for i, g in enumerate(graphs):
        g.ndata["x"] = torch.full((2, 10_000), 2.0**i, dtype=torch.float64)
    graphs[2].ndata["x"][1, -10] = 5
    save_graphs(path := tmp_path / "g", graphs)
    old = torch.tensor([4.0, 4, 4, 4, 5], dtype=torch.float64)  # a sum of words would miss both
    new = old.flip(0) if damage == "swap" else old * (old == 5)
    path.write_bytes(path.read_bytes().replace(old.numpy().tobytes(), new.numpy().tobytes()))
    assert (load_graphs(path, [0])[0][0].ndata["x"] == 1).all()
    for picked in None, [2]:
        with pytest.raises(DGLError, match="data/x' is damaged"):
            load_graphs(path, picked)


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
def test_mmap_opens_a_file_larger_than_memory(tmp_path):
    g, width = (
        minidgl.graph(([0], [1])),
        4 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE"),
    )
    g.ndata["x"] = torch.tensor([[7], [0]], dtype=torch.uint8)  # the narrowest comes last
    save_graphs(path := tmp_path / "g", g)
    content, file = path.read_bytes(), checked.File(path)
    file.header["0/0/data/x"]["shape"][1] = width
    file.header["0/0/data/x"]["data_offsets"][1] += 2 * width - 2
    file.about["sums"]["0/0/data/x"][1] = f"torch.uint8[2, {width}]"
    text = json.dumps(file.about)
    metadata = {"minidgl": text, "crc32": f"{zlib.crc32(text.encode()):08x}"}
    header = json.dumps(file.header | {"__metadata__": metadata}).encode().ljust(4096)
    path.write_bytes(len(header).to_bytes(8, "little") + header + content[file.start :])
    os.truncate(path, path.stat().st_size + 2 * width - 2)
    try:
        for picked in None, [0]:
            x = load_graphs(path, picked, mmap=True)[0][0].ndata["x"]
            assert (x.shape, x[0, 0], x[1, -1]) == ((2, width), 7, 0)
    finally:
        path.unlink()


def test_torch_load_takes_our_initialiser_and_categories(typed_graph):
    g, both = molecule(2), typed_graph(minidgl)
    g.ndata["y"] = minidgl.structure.categories.with_words(torch.tensor([1, 0]), "ab")
    g.set_n_initializer(minidgl.init.zero_initializer)
    g.set_e_initializer(minidgl.init.zero_initializer, "w")
    both.set_n_initializer(minidgl.init.zero_initializer, ntype="user")
    torch.save([g, both], file := io.BytesIO())
    g, both = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert minidgl.categories(g.ndata["y"]) == ["a", "b"] and both.num_edges() == 3
    g.add_nodes(1)
    assert g.ndata["x"][2].tolist() == [0, 0]


def test_a_graph_that_is_picked_twice_shares_no_memory(tmp_path):
    g = minidgl.graph(([0, 1], [1, 2]))
    g.ndata["h"] = torch.ones(3)
    minidgl.save_graphs(tmp_path / "g.bin", [g])
    first, second = minidgl.load_graphs(tmp_path / "g.bin", [0, 0], mmap=True)[0]
    first.ndata["h"].add_(1)
    assert second.ndata["h"].tolist() == [1, 1, 1]
