"""Answers infer queries."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from provenance_plugin.formats.answer import Answer
from provenance_plugin.formats.query import Query
from provenance_plugin.inference.queries import Chains
from provenance_plugin.service.parts import Service
from provenance_plugin.trace.context import TraceContext


async def install(service: Service) -> None:
    answerer, loop = service.answerer, asyncio.get_running_loop()
    chains = Chains(service.options.chains, answerer.disclosure.decoder, answerer.disclosure.shows)

    async def infer(query: Query) -> Answer:
        def work(context: TraceContext) -> Answer:
            def wait(call: Coroutine[Any, Any, Any]) -> Any:
                result = asyncio.run_coroutine_threadsafe(call, loop).result()
                context.pace()  # reading is what can take long: the solvers have budgets
                return result

            return chains.answer(query, answerer.cluster, wait)

        return await answerer.in_thread(work)

    answerer.handlers["infer"] = infer
