"""The minimal tape. It knows neither pluggy nor `Tensor`, and is handed an `environment`.

Forward: `dispatch` finds a call's `plan`, shows the call to the interpreters in `scope`, and has
`execution` run it. One such interpreter is the `tape`, which keeps a `record` of the call.
Backward: `backward` walks the records, and `rules` checks what each gradient rule gives.
"""
