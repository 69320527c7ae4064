"""Durable writes of packs and of large blobs. Everything here blocks."""

import contextlib
import threading
from collections.abc import Sequence

from stowd_common.errors import VOLUME_UNAVAILABLE, StowdError
from stowd_common.ids import new_id
from stowd_common.rpc.api_pb2 import Copy, Segment, WrittenRun
from stowd_common.rpc.segment_pb2 import Run
from stowd_storage.segment import MAX_PAYLOAD_BYTES, Bytes, SegmentEncoder
from stowd_storage.volumes import Volumes


class SegmentWriter:
    """One new segment, on the first volume of the pool that takes it."""

    def __init__(self, volumes: Volumes, pool_id: int, *, direct: bool) -> None:
        self.id, self._copy_id = new_id(), new_id()
        self.encoder = SegmentEncoder(self.id)
        refusal = StowdError(VOLUME_UNAVAILABLE, "This node has no volume for the repository's pool.")
        for self._volume in volumes.for_writing(pool_id):
            try:
                self._file = self._volume.create(self._copy_id, direct=direct)
            except OSError as error:
                refusal = self._volume.failure(error)
            except StowdError as error:
                refusal = error
            else:
                return
        raise refusal

    def flush(self) -> None:
        try:
            self._file.append(self.encoder.take())
        except OSError as error:
            raise self._volume.failure(error) from error

    def finish(self) -> Segment:
        self.encoder.finish()
        self.flush()
        try:
            self._volume.seal(self._copy_id, self._file)
        except OSError as error:
            raise self._volume.failure(error) from error
        copy = Copy(id=self._copy_id, volume_id=self._volume.id)
        return Segment(id=self.id, size=self.encoder.size, copies=[copy])

    def discard(self) -> None:
        """Only for a segment that no commit has named. What cannot be removed stays as an orphan."""
        with contextlib.suppress(OSError, StowdError):
            self._file.close()
            self._volume.remove(self._copy_id)


def write_pack(volumes: Volumes, pool_id: int, blobs: Sequence[tuple[Run, Sequence[Bytes]]]) -> Segment:
    """Store small blobs in one segment with one sync, and fill in each run's offset and size."""
    # Through the page cache, since small objects are often read soon after they are written.
    writer = SegmentWriter(volumes, pool_id, direct=False)
    try:
        for run, chunks in blobs:
            for chunk in chunks:
                writer.encoder.feed(chunk)
            writer.encoder.end_run(run)
        return writer.finish()
    except BaseException:
        writer.discard()
        raise


class BlobWriter:
    """Streams one blob into as many segments as it needs."""

    def __init__(self, volumes: Volumes, pool_id: int, label: Run) -> None:
        self._volumes, self._pool_id, self._label = volumes, pool_id, label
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
            writer = self._writers[-1] if self._writers else self._begin_segment()
            for chunk in chunks:
                while (room := MAX_PAYLOAD_BYTES - writer.encoder.run_size) < len(chunk):
                    chunk = memoryview(chunk)
                    writer.encoder.feed(chunk[:room])
                    self._end_segment(writer, continues=True)
                    writer, chunk = self._begin_segment(), chunk[room:]
                writer.encoder.feed(chunk)
            if last:
                self._end_segment(writer, continues=False)
            else:
                writer.flush()

    def discard(self) -> None:
        with self._lock:
            self._discarded = True
            for writer in self._writers:
                writer.discard()

    def _begin_segment(self) -> SegmentWriter:
        self._writers.append(SegmentWriter(self._volumes, self._pool_id, direct=True))
        return self._writers[-1]

    def _end_segment(self, writer: SegmentWriter, *, continues: bool) -> None:
        run = self._label
        run.position, run.continues = len(self.runs) * MAX_PAYLOAD_BYTES, continues
        writer.encoder.end_run(run)
        self.segments.append(writer.finish())
        self.runs.append(WrittenRun(segment_id=writer.id, offset=run.offset, size=run.size))
