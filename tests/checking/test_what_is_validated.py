import dsbuild

SHARD = "train/w00_data_000000.array_record"


def paths(given):
    return [finding.path for finding in dsbuild.validate(given, depth="files").findings]


def test_a_split_or_a_selection_stands_for_its_dataset(dataset):
    opened = dsbuild.open(dataset)
    (dataset / SHARD).unlink()
    for given in (opened, opened["val"], {"train": opened["train"].select([0])}, [dataset]):
        assert paths(given) == [SHARD]


def test_findings_on_a_mixture_name_their_dataset(dataset, pristine):
    (dataset / SHARD).unlink()
    for given in ([pristine, dataset], dsbuild.open([pristine, dataset])):
        assert paths(given) == [f"{dataset}/{SHARD}"]
