# tailfold's settings, each at its default. Name this file with --config or TAILFOLD_CONFIG, or copy it to
# ~/.config/tailfold/config.yaml. Changes apply to a running proxy. docs/configuration.md has the details.

upstream: null                # the base URL that your agent had before, such as https://api.openai.com/v1
upstreams: {}                 # name: URL, served under /NAME/v1/...
host: 127.0.0.1
port: 8484
allowed_hosts: []             # more host names of the proxy, and of web sites that may call it
data_dir: null                # your user data directory, such as ~/.local/share/tailfold
store: null                   # a postgresql:// URL; SQLite in data_dir otherwise
retention: null               # such as 30d: forget conversations that have been idle that long
key_pools: {}                 # NAME: {sha256: [...]}: keys that count as one, each given by its SHA-256
shutdown_grace_seconds: null  # how long `serve` keeps its port open after SIGTERM; 5, or 0 on loopback
log_level: info

observe_only: false           # log and report what would be done, change nothing
tools: after-first-edit       # when the model gets the recall tool; or always, never
commands: true                # answer /compact and /pruner
command_settings: false       # let /pruner read and change settings and costs; if unset, on under `tailfold run`
cache_markers: true           # add the cache markers that a provider needs and the client leaves out
hooks: []                     # your own code, called around each compaction

compaction:
  enabled: true               # false stops automatic compaction; /compact still works
  reserve_tokens: 16384       # kept free for the reply
  keep_recent_tokens: 20000   # the tail that a compaction keeps whole
  proactive:                  # summarize in the background from the smaller of these; ratio 0 turns it off
    ratio: 0.6
    max_tokens: 400000
  branch_summaries: false     # after a rewind, summarize the abandoned branch into the new one

pruning:
  mode: auto                  # folds; or agent-message, every-turn, on-context-tag, agentic-auto, manual, off
  batching: turn              # or agent-message: what one model-written summary covers
  summaries: auto             # extract or model; auto is model when summarizer.model is set
  max_chars_per_result: 8000  # shown to the summarizer; 0 is no limit
  protect_recent_tokens: 7500 # the tail that a fold or a prune keeps whole
  protect_tools: []           # names or globs of tools that are never pruned
  protect_paths: []           # globs of files, such as PLAN.md, whose latest read and whose edits stay in view

origins:                      # for agents that tailfold does not know
  user_tools: []              # names or globs of tools whose results are the user's words
  output_patterns: []         # regular expressions for the start of a user message that is a tool's output

summarizer:                   # by default, the conversation's own model
  model: null
  base_url: null
  protocol: null              # chat, messages or responses
  api_key_env: null           # the name of the variable that holds its key
  thinking: null              # off, minimal, low, medium, high, xhigh or max
  timeout: 180                # seconds of silence after which a summary is given up

models: {}                    # by glob: context_window, and any compaction, pruning or summarizer setting
#  "qwen3*": {context_window: 32768, pruning: {mode: agent-message}}

limits:
  body_bytes: 268435456       # after decompression
  in_flight_bytes: 1073741824
  event_bytes: 67108864
  messages: 200000
  json_values: 5000000
  nesting: 200
  silence_seconds: 3600       # for which the upstream may send nothing
  hook_seconds: 10
