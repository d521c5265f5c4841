// Calls one tool through the official TypeScript SDK and prints the result as JSON.
// Arguments: the SDK's directory, and a JSON object with transport, argv, url, tool and arguments.
const sdkDirectory = process.argv[2];
const job = JSON.parse(process.argv[3]);
const importClientModule = (name) => import(`${sdkDirectory}/dist/esm/client/${name}.js`);
const transportFactories = {
  stdio: async () => new (await importClientModule("stdio")).StdioClientTransport({ command: job.argv[0], args: job.argv.slice(1), env: process.env }),
  http: async () => new (await importClientModule("streamableHttp")).StreamableHTTPClientTransport(new URL(job.url)),
  sse: async () => new (await importClientModule("sse")).SSEClientTransport(new URL(job.url)),
};
const client = new (await importClientModule("index")).Client({ name: "test", version: "1" });
await client.connect(await transportFactories[job.transport]());
await client.listTools();
await client.listResources();
console.log(JSON.stringify(await client.callTool({ name: job.tool, arguments: job.arguments })));
await client.close();
