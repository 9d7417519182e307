/** Runs a real Apache Kafka broker on loopback. */
import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import kafkajs from 'kafkajs';
import { CACHE_DIRECTORY, createTempDirectory, ROOT } from './paths';
import { findFreePort, startProcess, type TestProcess } from './processes';
import { createSelfSignedCertificate } from './services';

/** The broker with this node ID is also the cluster's KRaft controller. */
const CONTROLLER_NODE_ID = 1;
const CLUSTER_ID = 'YWR2aXNvcnNjb3BlLXRlcw';
const SCRAM_CREDENTIALS = 'SCRAM-SHA-512=[name=agent,password=broker-secret]';
const JVM_FLAGS = ['-Xmx768m', '-XX:TieredStopAtLevel=1', '-XX:+UseSerialGC'];

interface KafkaBrokerOptions {
  /** Additional lines for server.properties. */
  extraProperties?: string;
  /** The broker's `node.id`. */
  nodeId?: number;
  /** The `controllerPort` of a running broker, to join that broker's cluster. */
  controllerPort?: number;
}

/** Downloads the broker's JAR files with Maven unless they are cached, and returns their directory. */
export function ensureKafkaJars() {
  const jarDirectory = join(CACHE_DIRECTORY, 'kafka');
  if (!existsSync(jarDirectory)) {
    const pomPath = join(ROOT, 'test/services/kafka/pom.xml');
    const downloadDirectory = `${jarDirectory}.partial`;
    const args = ['-q', '-B', '-f', pomPath, 'dependency:copy-dependencies', `-DoutputDirectory=${downloadDirectory}`];
    execFileSync('mvn', args, { stdio: 'inherit' });
    renameSync(downloadDirectory, jarDirectory);
  }
  return jarDirectory;
}

/**
 * Starts a broker with three listeners:
 * - `address`: plaintext
 * - `secureAddress`: SASL over TLS, with user `agent` and password `broker-secret`
 * - `mutualAddress`: TLS with a required client certificate
 */
export async function startKafkaBroker({
  extraProperties = '',
  nodeId = CONTROLLER_NODE_ID,
  controllerPort = 0,
}: KafkaBrokerOptions = {}) {
  const jarDirectory = ensureKafkaJars();
  const brokerDirectory = createTempDirectory();
  const dataDirectory = join(brokerDirectory, 'data');
  const address = `127.0.0.1:${await findFreePort()}`;
  const secureAddress = `127.0.0.1:${await findFreePort()}`;
  const mutualAddress = `127.0.0.1:${await findFreePort()}`;
  controllerPort ||= await findFreePort();

  const { keyPath, certPath } = createSelfSignedCertificate();
  const keystorePath = join(brokerDirectory, 'keystore.pem');
  writeFileSync(keystorePath, readFileSync(keyPath, 'utf8') + readFileSync(certPath, 'utf8'));

  const isController = nodeId === CONTROLLER_NODE_ID;
  const listeners = `PLAIN://${address},SECURE://${secureAddress},MUTUAL://${mutualAddress}`;
  const propertiesPath = join(brokerDirectory, 'server.properties');
  writeFileSync(
    propertiesPath,
    `process.roles=broker${isController ? ',controller' : ''}
    node.id=${nodeId}
    controller.quorum.voters=${CONTROLLER_NODE_ID}@127.0.0.1:${controllerPort}
    listeners=${listeners}${isController ? `,CONTROLLER://127.0.0.1:${controllerPort}` : ''}
    advertised.listeners=${listeners}
    listener.security.protocol.map=PLAIN:PLAINTEXT,SECURE:SASL_SSL,MUTUAL:SSL,CONTROLLER:PLAINTEXT
    inter.broker.listener.name=PLAIN
    controller.listener.names=CONTROLLER
    sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
    listener.name.secure.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_agent="broker-secret";
    listener.name.secure.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
    ssl.keystore.type=PEM
    ssl.keystore.location=${keystorePath}
    listener.name.mutual.ssl.client.auth=required
    ssl.truststore.type=PEM
    ssl.truststore.location=${certPath}
    log.dirs=${dataDirectory}
    auto.create.topics.enable=false
    offsets.topic.replication.factor=1
    offsets.topic.num.partitions=1
    group.initial.rebalance.delay.ms=0
    ${extraProperties}`,
  );

  const startJavaClass = (mainClass: string, args: string[]) =>
    startProcess('java', [...JVM_FLAGS, '-cp', `${jarDirectory}/*`, mainClass, ...args]);
  const formatArguments = ['format', '-t', CLUSTER_ID, '-c', propertiesPath, '--add-scram', SCRAM_CREDENTIALS];
  await startJavaClass('kafka.tools.StorageTool', formatArguments).done;

  const client = new kafkajs.Kafka({ brokers: [address], logLevel: kafkajs.logLevel.NOTHING });
  let brokerProcess: TestProcess;
  const broker = {
    address,
    secureAddress,
    mutualAddress,
    controllerPort,
    cert: certPath,
    key: keyPath,
    dataDirectory,
    client,
    /** Also restarts the broker after `kill`, with the same ports and data. */
    async start() {
      brokerProcess = startJavaClass('kafka.Kafka', [propertiesPath]);
      await brokerProcess.waitForOutput(/Kafka Server started/);
    },
    kill: () => brokerProcess.stop('SIGKILL'),
    withAdminClient: <T>(callback: (withAdminClient: kafkajs.Admin) => Promise<T>) => withAdminClient(client, callback),
    produceMessages: (topic: string, values: Array<Buffer | string | Buffer[]>, compression?: number) =>
      produceMessages(client, topic, values, compression),
    fetchConsumerLag: (topic: string, groupId = 'advisorscope') => fetchConsumerLag(client, topic, groupId),
  };
  await broker.start();
  return broker;
}

async function withAdminClient<T>(client: kafkajs.Kafka, callback: (admin: kafkajs.Admin) => Promise<T>) {
  const admin = client.admin();
  await admin.connect();
  return callback(admin).finally(() => admin.disconnect());
}

/** Sends each element of `values` as one record batch. An element that is an array gives a batch of several records. */
async function produceMessages(
  client: kafkajs.Kafka,
  topic: string,
  values: Array<Buffer | string | Buffer[]>,
  compression?: number,
) {
  const producer = client.producer({ createPartitioner: kafkajs.Partitioners.DefaultPartitioner });
  await producer.connect();
  for (const batchValues of values) {
    await producer.send({ topic, compression, messages: [batchValues].flat().map((value) => ({ value })) });
  }
  await producer.disconnect();
}

/** Returns the number of messages in `topic` that the consumer group `groupId` has not committed. */
function fetchConsumerLag(client: kafkajs.Kafka, topic: string, groupId: string) {
  return withAdminClient(client, async (admin) => {
    const [{ partitions: groupOffsets }] = await admin.fetchOffsets({ groupId, topics: [topic] });
    let lag = 0;
    for (const { partition, high: highWatermark } of await admin.fetchTopicOffsets(topic)) {
      // Kafka reports offset -1 for a partition with no commit.
      const committedOffset = Number(groupOffsets.find((entry) => entry.partition === partition)?.offset ?? 0);
      lag += Number(highWatermark) - Math.max(0, committedOffset);
    }
    return lag;
  });
}
