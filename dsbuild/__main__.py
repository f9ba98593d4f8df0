from dsbuild.cli import main

main(prog_name="dsbuild")
