"""Durable writes of uploads, as packs and as large blobs. Everything here blocks."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from stowd_common.errors import NO_ROOM, StowdError
from stowd_common.ids import new_id
from stowd_common.rpc.api_pb2 import Segment, WrittenRun
from stowd_common.rpc.segment_pb2 import Run
from stowd_storage.new_copies import NewCopies
from stowd_storage.segment import MAX_PAYLOAD_BYTES, Bytes, SegmentEncoder
from stowd_storage.volumes import Volumes

_Result = TypeVar("_Result")


class SegmentWriter:
    def __init__(self, copies: NewCopies) -> None:
        self.id = new_id()
        self.copies = copies
        self.encoder = SegmentEncoder(self.id)

    def flush(self) -> None:
        self.copies.append(self.encoder.take())

    def finish(self) -> Segment:
        encoder = self.encoder
        encoder.finish()
        self.copies.append(encoder.take(), last=True)
        return Segment(id=self.id, size=encoder.size, payload=encoder.payload, copies=self.copies.listed())


class Placer:
    """Begins the segments of one commit, and remembers their copies: a sweep must leave those alone."""

    def __init__(self, volumes: Volumes, pool_id: int) -> None:
        self._volumes, self._pool_id = volumes, pool_id
        self.copy_ids: list[bytes] = []

    @property
    def attempts(self) -> int:
        """Enough to get past every failing volume."""
        return len(self._volumes.by_id) or 1

    def check_room(self, size: int) -> None:
        """Refuse at once a blob that would only fill the volumes and then fail."""
        volumes = self._volumes
        candidates, copies = volumes.writable(self._pool_id), volumes.pool_copies.get(self._pool_id, 1)
        volumes.choose(candidates, copies, min(size, MAX_PAYLOAD_BYTES))
        room = 0
        for volume in candidates:
            with contextlib.suppress(StowdError):
                room += 0 if volume.id in volumes.hung else volume.room()
        if size * copies > room:
            raise StowdError(
                NO_ROOM, f"The volumes have room for {room // copies:,} bytes, not for {size:,}."
            )

    def begin(self, size: int, *, direct: bool) -> SegmentWriter:
        volumes = self._volumes
        targets = volumes.choose(
            volumes.writable(self._pool_id), volumes.pool_copies.get(self._pool_id, 1), size
        )
        copies = NewCopies(volumes, targets, direct=direct)
        self.copy_ids += copies.targets
        return SegmentWriter(copies)


def _with_failover(
    placer: Placer, size: int, direct: bool, fill: Callable[[SegmentWriter], _Result]
) -> tuple[SegmentWriter, _Result]:
    """Begin a segment and `fill` it, and begin again elsewhere if a volume fails."""
    attempts = placer.attempts
    while True:
        writer = placer.begin(size, direct=direct)
        try:
            return writer, fill(writer)
        except BaseException as error:
            writer.copies.discard()
            attempts -= 1
            if not attempts or not isinstance(error, StowdError):
                raise


def write_pack(placer: Placer, blobs: Sequence[tuple[Run, Sequence[Bytes]]]) -> Segment:
    """Store small blobs in one segment with one sync, and fill in each run's offset and size."""

    def fill(writer: SegmentWriter) -> Segment:
        for run, chunks in blobs:
            for chunk in chunks:
                writer.encoder.feed(chunk)
            writer.encoder.end_run(run)
        return writer.finish()

    size = sum([len(chunk) for _, chunks in blobs for chunk in chunks])
    # Through the page cache, since small objects are often read soon after they are written.
    return _with_failover(placer, size, False, fill)[1]


class BlobWriter:
    """Streams one blob into as many segments as it needs."""

    def __init__(self, placer: Placer, label: Run, stated_size: int | None) -> None:
        self._placer, self._label, self._stated_size = placer, label, stated_size
        self._writers: list[SegmentWriter] = []
        self._discarded = False
        # `discard` may come while another thread is still appending.
        self._lock = threading.Lock()
        self.segments: list[Segment] = []
        self.runs: list[WrittenRun] = []

    def append(self, chunks: Sequence[Bytes], *, last: bool) -> None:
        """With `last`, the whole blob is durable on return."""
        with self._lock:
            if self._discarded:
                return
            room = MAX_PAYLOAD_BYTES - (self._writers[-1].encoder.run_size if self._writers else 0)
            fitting: list[Bytes] = []
            for chunk in chunks:
                while len(chunk) > room:
                    chunk = memoryview(chunk)
                    self._write([*fitting, chunk[:room]], ends=True, continues=True)
                    fitting, chunk, room = [], chunk[room:], MAX_PAYLOAD_BYTES
                fitting.append(chunk)
                room -= len(chunk)
            self._write(fitting, ends=last, continues=False)

    def discard(self) -> None:
        with self._lock:
            self._discarded = True
            for writer in self._writers:
                writer.copies.discard()

    def _write(self, chunks: list[Bytes], *, ends: bool, continues: bool) -> None:
        run, size = self._label, sum(map(len, chunks))
        run.position, run.continues = len(self.runs) * MAX_PAYLOAD_BYTES, continues

        def fill(writer: SegmentWriter) -> None:
            for chunk in chunks:
                writer.encoder.feed(chunk)
            if ends:
                writer.encoder.end_run(run)
                self.segments.append(writer.finish())
                self.runs.append(WrittenRun(segment_id=writer.id, offset=run.offset, size=run.size))
            else:
                writer.flush()

        if len(self._writers) > len(self.segments):
            # Other uploads use the same room, so it is checked as the bytes come.
            for volume in self._writers[-1].copies.targets.values():
                volume.check_room(size)
            fill(self._writers[-1])
        else:
            expected = min(max(size, (self._stated_size or 0) - run.position), MAX_PAYLOAD_BYTES)
            self._writers.append(_with_failover(self._placer, expected, True, fill)[0])
