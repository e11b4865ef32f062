from sendonce.dm.client.relay import DmRelay
from sendonce.relay.process import main

main(DmRelay)
