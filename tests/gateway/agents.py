"""Agents on the vendors' own SDKs. Each asks for the weather, runs the tool, and answers."""

import anthropic
import openai
from gateway.vendors import Said
from google import genai
from google.genai import types

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
QUESTION = {"role": "user", "content": "Weather in Oslo?"}
ANSWER = "It is 5 °C in Oslo."


def weather_model(seen):
    if seen.has_tool_result:
        return ANSWER
    return Said("Looking.", [("weather", {"city": "Oslo"}), ("weather", {"city": "Bergen"})])


def openai_client(origin, token):
    return openai.OpenAI(base_url=f"{origin}/v1", api_key=token, max_retries=0)


def anthropic_client(origin, token):
    return anthropic.Anthropic(base_url=origin, api_key=token, max_retries=0)


def gemini_client(origin, token):
    return genai.Client(api_key=token, vertexai=False, http_options={"base_url": origin})


def chat_agent(origin, token, stream=False, echo=False):
    """Unless it is to `echo` them, it rebuilds the model's messages from the fields it knows."""
    tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
    messages = [{"role": "system", "content": "Be brief."}, QUESTION]
    with openai_client(origin, token) as client:
        while True:
            request = {"model": "any", "messages": messages, "tools": tools}
            if stream:
                with client.chat.completions.stream(**request) as events:
                    said = events.get_final_completion().choices[0].message
            else:
                said = client.chat.completions.create(**request).choices[0].message
            if not said.tool_calls:
                return said.content
            fields = {"id": True, "type": True, "function": {"name", "arguments"}}
            fields |= {"extra_content": True} if echo else {}
            calls = [call.model_dump(include=fields) for call in said.tool_calls]
            extras = said.model_extra if echo else {}
            messages.append(
                {"role": "assistant", "content": said.content, "tool_calls": calls, **extras}
            )
            messages += [{"role": "tool", "tool_call_id": c["id"], "content": "5"} for c in calls]


def responses_agent(origin, token, stream=False, echo=False):
    tools = [{"type": "function", "name": "weather", "parameters": SCHEMA}]
    items = [QUESTION]
    with openai_client(origin, token) as client:
        while True:
            request = {"model": "any", "instructions": "Be brief.", "input": items, "tools": tools}
            if stream:
                with client.responses.stream(**request, store=False) as events:
                    reply = events.get_final_response()
            else:
                reply = client.responses.create(**request, store=False)
            calls = [item for item in reply.output if item.type == "function_call"]
            if not calls:
                return reply.output_text
            fields = None if echo else {"type", "call_id", "name", "arguments"}
            items += [item.model_dump(include=fields) for item in (reply.output if echo else calls)]
            items += [
                {"type": "function_call_output", "call_id": c.call_id, "output": "5"} for c in calls
            ]


def anthropic_agent(origin, token, stream=False, echo=True):
    system = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
    request = {"model": "any", "max_tokens": 4096, "system": system, "betas": ["some-beta"]}
    request |= {"tools": [{"name": "weather", "input_schema": SCHEMA}], "messages": [QUESTION]}
    with anthropic_client(origin, token) as client:
        while True:
            if stream:
                with client.beta.messages.stream(
                    **request, thinking={"type": "adaptive"}
                ) as events:
                    reply = events.get_final_message()
            else:
                reply = client.beta.messages.create(**request, thinking={"type": "adaptive"})
            if reply.stop_reason != "tool_use":
                return reply.content[-1].text
            uses = [block.id for block in reply.content if block.type == "tool_use"]
            results = [{"type": "tool_result", "tool_use_id": use, "content": "5"} for use in uses]
            request["messages"].append({"role": "assistant", "content": reply.content})
            request["messages"].append({"role": "user", "content": results})


def gemini_agent(origin, token, stream=False, echo=True):
    tool = types.Tool(function_declarations=[{"name": "weather", "parameters_json_schema": SCHEMA}])
    config = types.GenerateContentConfig(system_instruction="Be brief.", tools=[tool])
    with gemini_client(origin, token) as client:
        conversation, message = client.chats.create(model="any", config=config), QUESTION["content"]
        while True:
            if stream:
                replies = list(conversation.send_message_stream(message))
            else:
                replies = [conversation.send_message(message)]
            if not (calls := [call for reply in replies for call in reply.function_calls or []]):
                return "".join(reply.text or "" for reply in replies)
            answer = types.Part.from_function_response
            message = [answer(name=call.name, response={"output": "5"}) for call in calls]


AGENTS = {
    "chat": chat_agent,
    "responses": responses_agent,
    "anthropic": anthropic_agent,
    "gemini": gemini_agent,
}
