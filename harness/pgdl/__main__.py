from pgdl.cli import main

main()
