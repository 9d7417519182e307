/** Reads and writes silences, which suppress a rule's notifications for a limited time. */
import { METADATA_KEY, type StoreReader } from '../../collector/store/reader';
import type { Silence } from './alert';

/** Returns the silences that have not expired at `nowMs`. */
export async function listActiveSilences(store: StoreReader, nowMs: number): Promise<Silence[]> {
  const silences = (await store.getMetadata<Silence[]>(METADATA_KEY.silences)) ?? [];
  return silences.filter((silence) => Date.parse(silence.until) > nowMs);
}

/** Replaces any existing silence for the same rule and service. */
export async function addSilence(store: StoreReader, silence: Silence, nowMs: number): Promise<void> {
  const activeSilences = await listActiveSilences(store, nowMs);
  const otherSilences = activeSilences.filter(
    ({ rule, service }) => rule !== silence.rule || service !== silence.service,
  );
  await store.setMetadata(METADATA_KEY.silences, [...otherSilences, silence]);
}

/**
 * Removes the active silences that match `filter`. An omitted `rule` or `service` matches any value.
 *
 * @returns The number of removed silences.
 */
export async function clearSilences(store: StoreReader, filter: Partial<Silence>, nowMs: number): Promise<number> {
  const isMatch = ({ rule, service }: Silence): boolean =>
    rule === (filter.rule ?? rule) && service === (filter.service ?? service);
  const activeSilences = await listActiveSilences(store, nowMs);
  const remainingSilences = activeSilences.filter((silence) => !isMatch(silence));
  await store.setMetadata(METADATA_KEY.silences, remainingSilences);
  return activeSilences.length - remainingSilences.length;
}

/** Returns the latest end time of the silences that apply to `ruleId` and `service`, or null if none applies. */
export function getSilenceEnd(silences: Silence[], ruleId: string, service: string): string | null {
  const endTimes = silences
    .filter((silence) => silence.rule === ruleId && (silence.service ?? service) === service)
    .map((silence) => silence.until);
  return endTimes.toSorted().at(-1) ?? null;
}
