/* The `Engine` that runs ClickHouse inside this process, through chdb. */
import type { Session } from 'chdb';
import { getErrorMessage, UserError } from '../../../common/errors';
import {
  buildInsertSettings,
  DEFAULT_DATABASE,
  ENGINE_SETTINGS,
  type Engine,
  type InsertTarget,
  type QueryResult,
} from './engine';
import { PartGuard } from './part-guard';
import { openTempFile, runStatement } from './session';
import { UserQueryRunner } from './user-query-runner';

/**
 * A session runs one statement at a time, on a thread of libuv's pool. This many read sessions and one user's query leave
 * one of the pool's four threads for the write session.
 */
const MAX_READ_SESSIONS = 2;

/** Opens the database in the directory `path`, and locks that directory. chdb supports only one path per process. */
export async function openEmbeddedEngine(path: string): Promise<Engine> {
  const chdb = await loadChdb();
  const connectionArgs = Object.entries(ENGINE_SETTINGS).map(([name, value]) => `--${name}=${value}`);
  const openSession = (): Session => {
    const session = new chdb.Session(path, { connectionArgs });
    try {
      session.query(`USE ${DEFAULT_DATABASE}`);
    } catch {
      session.query(`CREATE DATABASE ${DEFAULT_DATABASE} ENGINE = Atomic; USE ${DEFAULT_DATABASE}`);
    }
    return session;
  };
  // The guard lists the existing parts, so it must be constructed before the first session opens.
  const partGuard: PartGuard = new PartGuard(
    path,
    async <T>(sql: string) => (await queryJson<T>(writeSession, sql)).data,
    () => userQueries.interrupt(),
  );
  const userQueries = new UserQueryRunner(openSession, (runRead) => partGuard.retryReadAfterRepair(runRead));
  const writeSession = openSession();
  await partGuard.start();
  // ClickHouse's SIGABRT handler would leave a process that ran out of memory hanging. Adding and removing a listener
  // restores the default action.
  process.on('SIGABRT', () => {}).removeAllListeners('SIGABRT');
  const readPool = new SessionPool(openSession, MAX_READ_SESSIONS);
  const runRead = <T>(read: (session: Session) => Promise<T>): Promise<T> =>
    readPool.withSession((session) => partGuard.retryReadAfterRepair(() => read(session)));

  return {
    isEmbedded: true,
    query: <T>(sql: string) =>
      runRead(async (session) => ({ ...(await queryJson<T>(session, sql)), repairId: partGuard.repairId })),
    queryBytes: (sql, format) =>
      runRead(async (session) => Buffer.from((await runStatement(session, sql, format)).bytes())),
    async streamUserQuery(sql, format, signal) {
      const resultFile = await userQueries.run(sql, format, signal);
      return resultFile.createReadStream({ start: 0 });
    },
    async execute(sql) {
      const insertTable = /^\s*INSERT INTO (\w+)/.exec(sql)?.[1];
      // A table definition file that is truncated by a full disk would prevent the whole store from opening.
      if (/^\s*CREATE/.test(sql)) partGuard.requireFreeSpace(0);
      await partGuard.runVerifiedWrite(insertTable, () => queryJson(writeSession, sql));
    },
    async insert(target, rows) {
      if (target.isNewData) partGuard.requireFreeSpace(rows.length);
      await partGuard.runVerifiedWrite(target.table, () => insertRows(writeSession, target, rows));
    },
    purge: () => partGuard.purge(),
    async close() {
      await partGuard.close();
      writeSession.close();
      readPool.close();
      await chdb.drainPending();
    },
  };
}

/** Opens up to `maxSize` sessions on demand. When all of them are busy, callers wait in FIFO order. */
class SessionPool {
  private readonly sessions: Session[] = [];
  private readonly idleSessions: Session[] = [];
  private readonly waiters: Array<(session: Session) => void> = [];

  constructor(
    private readonly openSession: () => Session,
    private readonly maxSize: number,
  ) {}

  async withSession<T>(useSession: (session: Session) => Promise<T>): Promise<T> {
    if (this.idleSessions.length === 0 && this.sessions.length < this.maxSize) {
      const newSession = this.openSession();
      this.sessions.push(newSession);
      this.idleSessions.push(newSession);
    }
    const session = this.idleSessions.pop() ?? (await new Promise<Session>((resolve) => this.waiters.push(resolve)));
    try {
      return await useSession(session);
    } finally {
      const resumeWaiter = this.waiters.shift();
      if (resumeWaiter) resumeWaiter(session);
      else this.idleSessions.push(session);
    }
  }

  close(): void {
    for (const session of this.sessions) session.close();
  }
}

async function queryJson<T>(session: Session, sql: string): Promise<QueryResult<T>> {
  const result = await runStatement(session, sql, 'JSON');
  return JSON.parse(result.text() || '{"data":[]}') as QueryResult<T>;
}

/** Inserts `rows` through a temporary file, because chdb's insert API also reads this process's standard input as rows. */
export async function insertRows(
  session: Session,
  { table, columns, format }: InsertTarget,
  rows: Buffer,
): Promise<void> {
  const file = await openTempFile(session);
  try {
    let position = 0;
    while (position < rows.length) {
      const { bytesWritten } = await file.write(rows, position, rows.length - position, position);
      position += bytesWritten;
    }
    await runStatement(
      session,
      `INSERT INTO ${table} (${columns.join(', ')}) SELECT * FROM file('/dev/fd/${file.fd}', ${format})
        ${buildInsertSettings()}, use_structure_from_insertion_table_in_table_functions = 1`,
      'CSV',
    );
  } finally {
    await file.close();
  }
}

async function loadChdb(): Promise<typeof import('chdb')> {
  try {
    const chdb = (await import('chdb')).default;
    // Throws if the native library cannot be loaded.
    chdb.version();
    return chdb;
  } catch (error) {
    throw new UserError(
      `The embedded store needs the optional package chdb, which could not be loaded on ${process.platform}-${process.arch} ` +
        `(${getErrorMessage(error).split('\n')[0]}). It runs on macOS and glibc Linux, WSL included. ` +
        'Elsewhere use a ClickHouse server with --clickhouse URL, or a running collector with --url URL.',
    );
  }
}
