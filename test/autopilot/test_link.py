import fcntl
import os
import struct
import termios
import time

import numpy as np
import pytest

from jmod2 import Error
from jmod2.autopilot.link import MAX_MESSAGES_PER_POLL, MavlinkConnection
from jmod2.autopilot.protocol import mavlink

END_MARKER = b"end of the sent messages"
PX4_HEARTBEAT = mavlink.MAVLink_heartbeat_message(2, 12, 0, 0, 4, 3)


class SerialPeer:
    """The other end of a link's serial port. `read_time` is how long each reading of the clock takes."""

    def __init__(self, target_system=0):
        self._master_fd, self._slave_fd = os.openpty()
        self.now = 100.0
        self.read_time = 0.0
        self.link = MavlinkConnection(os.ttyname(self._slave_fd), 921600, self._get_time, target_system)

    def _get_time(self):
        self.now += self.read_time
        return self.now

    def send_and_poll(self, now, *messages, source=(7, 1)):
        self.now = now
        data = b"".join(message.pack(mavlink.MAVLink(None, *source)) for message in messages)
        os.write(self._master_fd, data)
        # A pseudo-terminal delivers asynchronously, and perhaps in parts.
        while struct.unpack("i", fcntl.ioctl(self._slave_fd, termios.FIONREAD, bytes(4)))[0] < len(data):
            time.sleep(0.001)
        return self.link.poll_messages()

    def synchronize_clock(self):
        for now in 100.2 + np.arange(6) / 8:
            self.send_and_poll(now, PX4_HEARTBEAT)
            self.send_and_poll(now, mavlink.MAVLink_timesync_message(round((now - 96) * 1e9), round(now * 1e9)))

    def read_sent_messages(self):
        os.write(self._slave_fd, END_MARKER)
        data = b""
        while not data.endswith(END_MARKER):
            data += os.read(self._master_fd, 65536)
        return mavlink.MAVLink(None).parse_buffer(data.removesuffix(END_MARKER))


def make_odometry(reset_count):
    covariance = [0] * 21
    motion = 1, 2, -3, (1, 0, 0, 0), 4, 5, -6, 0, 0, 0
    return mavlink.MAVLink_odometry_message(5_000_000, 1, 1, *motion, covariance, covariance, reset_count)


def test_over_a_serial_port_it_reads_only_the_autopilot():
    peer = SerialPeer()
    peer.send_and_poll(100.0, mavlink.MAVLink_heartbeat_message(6, 8, 128, 6 << 16, 4, 3), source=(255, 190))
    assert peer.link.status.profile is None
    peer.synchronize_clock()
    (sample,) = peer.send_and_poll(101.0, make_odometry(3))
    assert (sample.stamp, *sample.velocity, sample.reset_count) == pytest.approx((101, 5, 4, 6, 3))
    assert not peer.send_and_poll(101.0, make_odometry(4), source=(8, 1))
    sent_messages = peer.read_sent_messages()
    assert (sent_messages[-1].get_srcSystem(), sent_messages[-1].get_srcComponent()) == (
        7,
        mavlink.MAV_COMP_ID_OBSTACLE_AVOIDANCE,
    )
    assert {message.command for message in sent_messages if message.get_type() == "COMMAND_LONG"} == {511, 512}


def test_a_mission_without_a_current_item_starts_at_its_first():
    peer = SerialPeer()
    messages = [mavlink.MAVLink_mission_current_message(index) for index in (3, 65535)]
    peer.send_and_poll(100.0, PX4_HEARTBEAT, *messages)
    assert peer.link.status.mission_index == 0


def test_a_fixed_wing_vehicle_is_refused():
    with pytest.raises(Error, match="not a multirotor"):
        SerialPeer().send_and_poll(101.0, mavlink.MAVLink_heartbeat_message(1, 3, 0, 0, 4, 3))


def test_a_poll_reads_a_bounded_number_of_messages_each_at_its_own_time():
    peer = SerialPeer()
    peer.send_and_poll(100.0, PX4_HEARTBEAT)
    peer.read_time = 0.001
    peer.send_and_poll(101.0, *[PX4_HEARTBEAT] * (MAX_MESSAGES_PER_POLL + 20))
    assert peer.link.status.heartbeat_time == pytest.approx(101 + MAX_MESSAGES_PER_POLL * 0.001)


def test_two_autopilots_on_one_link_need_a_target_system():
    peer = SerialPeer()
    for system in (7, 8):
        peer.send_and_poll(105.0, PX4_HEARTBEAT, source=(system, 1))
    assert "[7, 8]" in peer.link.status.get_fault(105.0)


def test_target_system_selects_its_autopilot_in_any_heartbeat_order():
    peer = SerialPeer(target_system=8)
    for system in (7, 8):
        peer.send_and_poll(105.0, PX4_HEARTBEAT, source=(system, 1))
    assert not peer.link.status.link_fault
    assert {message.target_system for message in peer.read_sent_messages() if message.get_msgId() == 76} == {8}
