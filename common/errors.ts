/** An error whose message is written for the user. It is printed without a stack trace. */
export class UserError extends Error {}

/**
 * A permanent error: the same input will never be accepted, so it must not be retried.
 * Other errors may be transient.
 */
export class InvalidInputError extends UserError {}

/** The input exceeds a size limit. It may be accepted in smaller parts. */
export class InputTooLargeError extends InvalidInputError {}

/** Falls back to the error's code or name, because some errors, such as AggregateError, have an empty message. */
export function getErrorMessage(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  return error.message || ((error as NodeJS.ErrnoException).code ?? error.name);
}
