from sendonce.relay.process import main
from sendonce.relay.relay import Relay

main(Relay)
