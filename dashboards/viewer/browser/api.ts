const DEFAULT_TIMEOUT_MS = 60_000;

/**
 * Fetches JSON from the collector's `/api/viewer/PATH`.
 *
 * @throws An Error whose message can be shown to the user, if the request fails, times out or is aborted.
 */
export async function fetchViewerApi<T>(
  path: string,
  signal?: AbortSignal,
  timeoutMs = DEFAULT_TIMEOUT_MS,
): Promise<T> {
  const signals = [AbortSignal.timeout(timeoutMs)];
  if (signal) signals.push(signal);
  const response = await fetch(`${location.origin}/api/viewer/${path}`, { signal: AbortSignal.any(signals) }).catch(
    () => Promise.reject(new Error('The collector is not responding.')),
  );
  const body = (await response.json().catch(() => ({}))) as T & { message?: string };
  if (!response.ok) throw new Error(body.message ?? `The collector returned HTTP status ${response.status}.`);
  return body;
}
