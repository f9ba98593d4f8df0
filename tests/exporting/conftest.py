import pytest


@pytest.fixture
def export(cli, tmp_path):
    def run(source, format_name, *arguments):
        result = cli("export", source, "--format", format_name, "-o", tmp_path / "out", *arguments)
        assert result.exit_code == 0, result.output
        return tmp_path / "out"

    return run
