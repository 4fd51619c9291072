from tokenbeam.pipelines.cli import run

run()
