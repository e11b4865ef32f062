from sendonce.cli import main

main()
