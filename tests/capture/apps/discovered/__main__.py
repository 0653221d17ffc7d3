import asyncio
import sys

from tests.capture.apps.discovered import app


async def main():
    app.conf.web_enabled, app.conf.web_bind, app.conf.web_port = True, "127.0.0.1", int(sys.argv[1])
    app.discover()
    await app.start()
    print("Embedded and ready", flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
