from sendonce.dm.cli import main

main()
