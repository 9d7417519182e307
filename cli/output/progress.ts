import { formatPercent, sanitizeTerminalText } from '../../common/format';

const MAX_PRINTED_ERRORS = 200;
const TERMINAL_UPDATE_INTERVAL_MS = 100;
const LOG_UPDATE_INTERVAL_MS = 5000;
const BYTES_PER_MB = 1_000_000;
/** A carriage return, and the ANSI escape sequence that erases to the end of the line. */
const CLEAR_LINE = '\r\x1b[K';

/**
 * Shows the progress and the errors of a long task on stderr. On a terminal, one status line is redrawn in place. When
 * stderr is redirected, a new line is written every few seconds.
 */
export class ProgressReporter {
  private lastUpdateTime?: number;
  private isStatusLineVisible = false;
  private readonly printedErrors = new Set<string>();
  private omittedErrorCount = 0;

  showReadProgress(completedBytes: number, totalBytes: number): void {
    const totalMb = Math.ceil(totalBytes / BYTES_PER_MB);
    this.showStatus(`Reading: ${formatPercent(completedBytes / totalBytes)} of ${totalMb} MB`);
  }

  /**
   * Shows `line`, at most once in each update interval. The first line also waits one interval, so that a fast task
   * prints nothing, unless `isImmediate` is set.
   */
  showStatus(line: string, { isImmediate = false } = {}): void {
    const { isTTY } = process.stderr;
    const updateIntervalMs = isTTY ? TERMINAL_UPDATE_INTERVAL_MS : LOG_UPDATE_INTERVAL_MS;
    this.lastUpdateTime ??= isImmediate ? 0 : Date.now();
    if (Date.now() - this.lastUpdateTime < updateIntervalMs) return;
    this.lastUpdateTime = Date.now();
    this.clearStatusLine();
    process.stderr.write(isTTY ? line : `${line}\n`);
    this.isStatusLineVisible = isTTY;
  }

  /** Prints each distinct `message` once, since `import --watch` may read a file with the same error many times. */
  reportError(message: string): void {
    if (this.printedErrors.has(message)) return;
    if (this.printedErrors.size >= MAX_PRINTED_ERRORS) {
      this.omittedErrorCount++;
      return;
    }
    this.printedErrors.add(message);
    this.clearStatusLine();
    console.error(sanitizeTerminalText(message));
  }

  /** Clears the status line and prints how many errors were omitted. The reporter can then be used for another task. */
  finish(): void {
    this.clearStatusLine();
    if (this.omittedErrorCount > 0) console.error(`…and ${this.omittedErrorCount} more errors.`);
    this.omittedErrorCount = 0;
    this.lastUpdateTime = undefined;
  }

  private clearStatusLine(): void {
    if (this.isStatusLineVisible) process.stderr.write(CLEAR_LINE);
    this.isStatusLineVisible = false;
  }
}
