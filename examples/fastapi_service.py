"""A service that adds and removes cameras while it runs, and streams their results.

    python examples/fastapi_service.py resnet18 8000
    curl -X PUT localhost:8000/cameras/door --json '{"url": "rtsp://camera.local/main", "fps": 5}'
    curl -N localhost:8000/results
    curl -X DELETE localhost:8000/cameras/door

A client can make it open any URL or file, so put authentication in front before it leaves loopback.
"""

import asyncio
import contextlib
import json
import sys
from collections.abc import AsyncIterator

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel

import headrace

BACKLOG = 100  # results kept for each client


class Camera(BaseModel):
    url: str
    fps: float | None = None


def create_app(model: headrace.Model) -> FastAPI:
    # With on_stream_end, a camera that fails for good is logged and does not end the iteration.
    pipeline = headrace.open_pipeline(model, mode="live", keep_open=True, on_stream_end=log_end)
    clients: set[asyncio.Queue[headrace.Result]] = set()

    async def publish() -> None:
        async for result in pipeline:
            for queue in clients:
                if queue.full():  # a slow client loses its oldest result, and holds up nobody else
                    queue.get_nowait()
                queue.put_nowait(result)

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with pipeline, asyncio.TaskGroup() as tasks:
            publisher = tasks.create_task(publish())
            yield
            publisher.cancel()

    app = FastAPI(lifespan=lifespan)

    @app.exception_handler(headrace.UsageError)
    async def refuse(request: Request, error: headrace.UsageError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, status_code=400)

    @app.put("/cameras/{name}", status_code=204)
    async def add_camera(name: str, camera: Camera) -> None:
        await pipeline.add_stream(name, headrace.Source(camera.url, fps=camera.fps))

    @app.delete("/cameras/{name}", status_code=204)
    async def remove_camera(name: str) -> None:
        await pipeline.remove_stream(name)

    @app.get("/cameras")
    async def list_cameras() -> dict[str, dict[str, object]]:
        return {
            name: {"state": each.state, "delivered": each.delivered, "error": each.error}
            for name, each in pipeline.statistics().streams.items()
        }

    @app.get("/results")
    async def stream_results() -> StreamingResponse:
        async def lines() -> AsyncIterator[str]:
            clients.add(queue := asyncio.Queue[headrace.Result](BACKLOG))
            try:
                while True:
                    yield json.dumps((await queue.get()).to_dict()) + "\n"
            finally:
                clients.discard(queue)

        return StreamingResponse(lines(), media_type="application/x-ndjson")

    return app


def log_end(stream: headrace.StreamStatistics) -> None:
    print(f"{stream.name} {stream.state}. {stream.error or ''}", file=sys.stderr)


if __name__ == "__main__":
    model_name, port = sys.argv[1:]
    uvicorn.run(create_app(headrace.load(model_name)), port=int(port), timeout_graceful_shutdown=1)
