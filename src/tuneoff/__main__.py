from tuneoff.cli import main

main()
