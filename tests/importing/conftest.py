import pytest


@pytest.fixture
def run_import(cli, tmp_path):
    """Imports into `tmp_path / "new"`, and returns what the command printed to standard error."""

    def run(source, format_name, *arguments, status=0):
        result = cli("import", source, "--format", format_name, "-o", tmp_path / "new", *arguments)
        assert result.exit_code == status, result.output
        return result.stderr

    return run
