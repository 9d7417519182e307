// Decides what a sender may write. A span that is not permitted is rejected. Like a request without a valid token, it is
// reported to its sender and is not recorded as data loss, which would put a warning beside the totals.
import { ATTRIBUTE_KEYS, SLOT, type DecodedSpan } from './span';

/** The prefix of the IDs that the store gives to unitemised usage. */
export const UNITEMISED_ID_PREFIX = 'unitemised_';

/** The pipeline events that only the store, a Kafka consumer and `replay` record. They are never sent as spans. */
export const INTERNAL_EVENT_KINDS = ['dead_letter', 'replayed', 'lag', 'damaged', 'restored'] as const;

/** The limit grows with time, so that no stored revision can prevent a later correction. */
export function getMaxRevision(): number {
  return Math.floor(Date.now() / 1000);
}

/**
 * @param span A span that has passed validation.
 * @param allowsCorrections Whether the sender may use a non-zero revision.
 * @returns Why `span` is not permitted, or undefined if it is.
 */
export function findPermissionError(span: DecodedSpan, allowsCorrections: boolean): string | undefined {
  const { resource, attributes } = span;
  const revision = (resource[SLOT.revision] as number | undefined) ?? 0;
  if (revision > 0 && !allowsCorrections) {
    return `a correction (a non-zero ${ATTRIBUTE_KEYS[SLOT.revision]}, as "import --force" sends) requires the collector's admin token (serve --admin-token)`;
  }
  if (revision > 0 && revision > getMaxRevision()) {
    return `${ATTRIBUTE_KEYS[SLOT.revision]} must not exceed the current Unix time in seconds`;
  }

  const eventKind = attributes[SLOT.eventKind];
  if (eventKind !== undefined && INTERNAL_EVENT_KINDS.some((kind) => kind === eventKind)) {
    return `${ATTRIBUTE_KEYS[SLOT.eventKind]} "${eventKind}" is reserved for the collector`;
  }

  const idSlot = attributes[SLOT.callId] === undefined ? SLOT.messageId : SLOT.callId;
  if ((attributes[idSlot] as string | undefined)?.startsWith(UNITEMISED_ID_PREFIX)) {
    return `${ATTRIBUTE_KEYS[idSlot]} must not start with "${UNITEMISED_ID_PREFIX}", which is reserved for the store`;
  }
  return undefined;
}
