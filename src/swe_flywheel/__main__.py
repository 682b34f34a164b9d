from swe_flywheel.cli.main import main

main()
