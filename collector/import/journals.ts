import { Journal } from '../../instrumentation/internal';
import { SpanBatch, type SpanSink } from '../otlp/span-batch';

const ENTRIES_PER_WRITE = 10_000;

/**
 * Writes to `sink` the journal entries that processes on this machine could not export to `destinations`.
 * A journal segment is deleted only after its entries are durable.
 * @returns The number of imported entries.
 */
export async function importJournals(
  destinations: string[],
  sink: SpanSink,
  resourceTags: string[] = [],
): Promise<number> {
  const journals = [...new Set(destinations)].map((destination) => new Journal(destination));
  let entryCount = 0;
  for (const journal of journals) {
    const segmentPaths = journal.listPendingSegments();
    while (segmentPaths.length > 0) {
      // readSegments removes the paths that it has read from `segmentPaths`.
      const { entries, acknowledge } = journal.readSegments(segmentPaths, ENTRIES_PER_WRITE);
      await sink.write(new SpanBatch(resourceTags).addEntries(entries));
      acknowledge();
      entryCount += entries.length;
    }
  }
  return entryCount;
}
