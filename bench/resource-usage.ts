/** Measures wall-clock time, and the CPU time and memory of child processes. Requires Linux's /proc. */
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  readPeakMemoryKilobytes,
  startProcess,
  type ProcessOptions,
  type TestProcess,
} from '../test/support/processes';

export type MeasuredProcess = Pick<TestProcess, 'child' | 'stop'>;

const CLOCK_TICKS_PER_SECOND = 100;
/** The indexes of `utime` and `stime` among the fields of /proc/PID/stat that follow the command name. */
const USER_TIME_INDEX = 11;
const SYSTEM_TIME_INDEX = 12;

/** Processes are idle if they use at most `MAX_IDLE_CPU_SECONDS` in total during one poll interval. */
const IDLE_POLL_INTERVAL_MS = 1000;
const MAX_IDLE_CPU_SECONDS = 0.1;

/** Returns the total user and system CPU time of all threads of `processes`. */
export function readCpuSeconds(processes: MeasuredProcess[]): number {
  let tickCount = 0;
  for (const { child } of processes) {
    const stat = readFileSync(`/proc/${child.pid}/stat`, 'utf8');
    const fields = stat.replace(/^.*\) /, '').split(' ');
    tickCount += Number(fields[USER_TIME_INDEX]) + Number(fields[SYSTEM_TIME_INDEX]);
  }
  return tickCount / CLOCK_TICKS_PER_SECOND;
}

/** Returns the CPU time of the main thread only. In the ClickHouse HTTP adapter, this excludes the engine's threads. */
export function readMainThreadCpuSeconds({ child }: MeasuredProcess): number {
  const [cpuNanoseconds] = readFileSync(`/proc/${child.pid}/task/${child.pid}/schedstat`, 'utf8').split(' ');
  return Number(cpuNanoseconds) / 1e9;
}

export function readPeakMemoryMegabytes(measuredProcess: MeasuredProcess): number {
  return (readPeakMemoryKilobytes(measuredProcess) || 0) / 1000;
}

/** Polls the peak memory of a process until it exits, because /proc does not have that value afterwards. */
export function pollPeakMemory(measuredProcess: MeasuredProcess, intervalMs: number): { megabytes: number } {
  const peakMemory = { megabytes: 0 };
  const timer = setInterval(() => {
    peakMemory.megabytes = Math.max(peakMemory.megabytes, readPeakMemoryMegabytes(measuredProcess));
  }, intervalMs);
  measuredProcess.child.on('exit', () => clearInterval(timer));
  return peakMemory;
}

/** Waits for merges and other background work, whose CPU time is part of the cost of the operation that caused it. */
export async function waitUntilIdle(processes: MeasuredProcess[]): Promise<void> {
  let previousCpuSeconds: number;
  do {
    previousCpuSeconds = readCpuSeconds(processes);
    await sleep(IDLE_POLL_INTERVAL_MS);
  } while (readCpuSeconds(processes) - previousCpuSeconds > MAX_IDLE_CPU_SECONDS);
}

export async function measureDurationMs(operation: () => Promise<unknown>): Promise<number> {
  const startTime = performance.now();
  await operation();
  return performance.now() - startTime;
}

/** Runs `command` to completion under the shell's `time`, which also counts the CPU time of exit handlers. */
export async function measureCommandCpuMs(command: string[], options: ProcessOptions): Promise<number> {
  const shellArgs = ['-c', 'TIMEFORMAT="%U %S"; time "$@"', '-', ...command];
  const { code, stderr } = await startProcess('bash', shellArgs, options).done;
  if (code !== 0) throw new Error(stderr);
  const timeLine = stderr.trim().split('\n').at(-1)!;
  const [userSeconds, systemSeconds] = timeLine.split(' ').map(Number);
  return (userSeconds! + systemSeconds!) * 1000;
}
