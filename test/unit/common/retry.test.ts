import { expect, test, vi } from 'vitest';
import { UserError } from '../../../common/errors';
import { runWithRetry } from '../../../common/retry';

const NO_DELAY = { getDelayMs: () => 0 };

/** Returns an operation that throws each of `errors` once, and then returns "done". */
function createOperation(...errors: Error[]) {
  return vi.fn<() => Promise<string>>(async () => {
    if (errors.length > 0) throw errors.shift();
    return 'done';
  });
}

test('retries until the operation succeeds, and reports each retried error', async () => {
  const errors = [new Error('first'), new Error('second')];
  const onRetry = vi.fn<(error: unknown) => void>();
  const getDelayMs = vi.fn<(attempt: number) => number>(() => 0);
  expect(await runWithRetry(createOperation(...errors), { getDelayMs, onRetry })).toBe('done');
  expect(onRetry.mock.calls.flat()).toEqual(errors);
  expect(getDelayMs.mock.calls.flat()).toEqual([1, 2]);
});

test('throws the last error after maxAttempts', async () => {
  const operation = createOperation(new Error('first'), new Error('second'));
  await expect(runWithRetry(operation, { ...NO_DELAY, maxAttempts: 2 })).rejects.toThrow('second');
  expect(operation).toHaveBeenCalledTimes(2);
});

test('does not retry a UserError by default', async () => {
  await expect(runWithRetry(createOperation(new UserError('invalid')), NO_DELAY)).rejects.toThrow('invalid');
});

test('retries only the errors that isRetryable accepts', async () => {
  const operation = createOperation(new UserError('retryable'), new Error('permanent'));
  const isRetryable = (error: unknown) => error instanceof UserError;
  await expect(runWithRetry(operation, { ...NO_DELAY, isRetryable })).rejects.toThrow('permanent');
});

test("throws the operation's error if the signal aborts during the delay", async () => {
  const controller = new AbortController();
  const operation = createOperation(new Error('unavailable'));
  const onRetry = () => setImmediate(() => controller.abort());
  const result = runWithRetry(operation, { getDelayMs: () => 3_600_000, signal: controller.signal, onRetry });
  await expect(result).rejects.toThrow('unavailable');
  expect(operation).toHaveBeenCalledOnce();
});
