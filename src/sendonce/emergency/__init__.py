"""Gets a short, urgent text off a device with no signal, once.

This is a delivery aid. It contacts no emergency service: call the local emergency number first.
"""

from sendonce.emergency.outbox import EmergencyOutbox, HandOff, Written
from sendonce.emergency.sms import Platform, sms_link

__all__ = ["EmergencyOutbox", "HandOff", "Platform", "Written", "sms_link"]
