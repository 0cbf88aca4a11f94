//! Runs a script in a machine of its own, with no way out and bounded time and memory.
//!
//! The dialect is Luau: Lua 5.1, as in Karmada, but it can be interrupted even inside a string pattern.

mod convert;
mod kube;

use std::time::{Duration, Instant};

use mlua::{FromLuaMulti, Function, IntoLua, Lua, LuaOptions, MultiValue, StdLib, VmState, chunk::ChunkMode};
use serde_json::{Value, json};

use self::convert::Converter;
use super::question::{Operation, Question};

const TIME: Duration = Duration::from_secs(1);
const MEMORY: usize = 64 << 20;
const REMOVED: [&str; 7] =
    ["collectgarbage", "getfenv", "getmetatable", "loadstring", "newproxy", "setfenv", "setmetatable"];

/// The library's loops that no interrupt reaches, bounded or made to call back.
const GUARDS: &str = r#"
local find, split, move, sort, type, error = string.find, string.split, table.move, table.sort, type, error
local function require_short(text, sought)
    if type(text) == "string" and type(sought) == "string" and (#text - #sought) * #sought > 2^31 then
        error("the strings are too long to search", 3)
    end
end
function string.find(text, sought, ...) require_short(text, sought) return find(text, sought, ...) end
function string.split(text, ...) require_short(text, (...)) return split(text, ...) end
function table.move(list, first, last, ...)
    if last - first > 2^22 then error("too many elements to move", 2) end
    return move(list, first, last, ...)
end
function table.sort(list, is_less) sort(list, is_less or function(a, b) return a < b end) end
"#;

/// Given the `kube` library.
const REQUIRE: &str = r#"
local modules, error, tostring = {kube = ..., string = string, table = table, math = math, os = os}, error, tostring
function require(name) return modules[name] or error("there is no module " .. tostring(name), 0) end
function print() end
"#;

/// Given a function that returns nil and a message if it fails, returns one that raises the message.
const RAISE: &str = r#"
local call, error = ..., error
return function(...)
    local result, message = call(...)
    if message then error(message, 0) end
    return result
end
"#;

pub fn compile(script: &str) -> Result<(), String> {
    machine().and_then(|lua| load(&lua, script).map(drop)).map_err(describe)
}

pub fn run(script: &str, question: &Question) -> Result<Value, String> {
    machine().and_then(|lua| call(&lua, script, question)).map_err(describe)
}

fn machine() -> mlua::Result<Lua> {
    let lua = Lua::new_with(StdLib::TABLE | StdLib::STRING | StdLib::MATH | StdLib::OS, LuaOptions::default())?;
    lua.set_memory_limit(MEMORY)?;
    let globals = lua.globals();
    REMOVED.iter().try_for_each(|name| globals.raw_remove(*name))?;
    lua.load(GUARDS).set_name("=library").exec()?;
    lua.load(REQUIRE).set_name("=library").call::<()>(kube::library(&lua)?)?;
    Ok(lua)
}

/// A function for scripts to call. Its errors become Lua strings, so those that a script keeps count toward its memory.
fn host_function<A: FromLuaMulti, R: IntoLua>(
    lua: &Lua,
    function: impl Fn(&Lua, A) -> mlua::Result<R> + 'static,
) -> mlua::Result<Function> {
    let with_error_as_text = lua.create_function(move |lua, arguments: MultiValue| {
        let result = A::from_lua_multi(arguments, lua).and_then(|arguments| function(lua, arguments)?.into_lua(lua));
        Ok(result.map_err(describe))
    })?;
    lua.load(RAISE).set_name("=library").call(with_error_as_text)
}

fn load(lua: &Lua, script: &str) -> mlua::Result<Function> {
    lua.load(script).set_name("=line").set_mode(ChunkMode::Text).into_function()
}

fn call(lua: &Lua, script: &str, Question { operation, object, argument }: &Question) -> mlua::Result<Value> {
    let mut converter = Converter::new(lua)?;
    let (chunk, arguments) = (load(lua, script)?, (converter.import(object)?, converter.import(argument)?));
    let began = Instant::now();
    lua.set_interrupt(move |_| match began.elapsed() < TIME {
        true => Ok(VmState::Continue),
        false => Err(mlua::Error::runtime(format!("it ran for more than {} s", TIME.as_secs()))),
    });
    chunk.call::<()>(())?;
    let mlua::Value::Function(function) = lua.globals().raw_get(operation.function())? else {
        return Err(mlua::Error::runtime("the script does not define it"));
    };
    let (first, second): (mlua::Value, mlua::Value) = function.call(arguments)?;
    match (operation, first) {
        // As Karmada does, a fraction of a replica is dropped.
        (Operation::Replicas, mlua::Value::Number(count)) if count.is_finite() => {
            Ok(json!([count as i64, converter.export(second, &json!({}))?]))
        }
        (Operation::Replicas, count) => {
            Ok(json!([converter.export(count, &json!(0))?, converter.export(second, &json!({}))?]))
        }
        (Operation::Components | Operation::Dependencies, list) => converter.export(list, &json!([])),
        (Operation::Status, status) => {
            converter.export(status, Some(&object["status"]).filter(|s| s.is_object()).unwrap_or(&json!({})))
        }
        (_, other) => converter.export(other, object),
    }
}

fn describe(error: mlua::Error) -> String {
    match error {
        mlua::Error::CallbackError { cause, .. } => describe((*cause).clone()),
        mlua::Error::MemoryError(_) => format!("it needed more than {} MiB", MEMORY >> 20),
        mlua::Error::RuntimeError(message) | mlua::Error::SyntaxError { message, .. } => {
            message.split("\nstack traceback:").next().unwrap_or_default().into()
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn revised(body: &str, object: Value) -> Result<Value, String> {
        run(&format!("function ReviseReplica(o, n) {body} end"), &Question::new(Operation::Revise, &object, json!(3)))
    }

    #[test]
    fn a_script_cannot_get_out_or_go_on_for_ever() {
        for (body, complaint) in [
            ("while true do end", "more than 1 s"),
            ("while true do pcall(function() while true do end end) end", "more than 1 s"),
            ("return string.find(string.rep('a', 9000), '.-.-.-.-.-b')", "more than 1 s"),
            ("return string.rep('a', 2e6):find(string.rep('a', 1e6) .. 'b', 1, true)", "too long to search"),
            ("return string.rep('a', 2e6):split(string.rep('a', 1e6) .. 'b')", "too long to search"),
            ("return table.move({}, 1, 2^30, 2)", "too many elements"),
            (
                "local t, s = {}, string.rep('a', 1e7); local two = {s .. 'a', s .. 'b'}; for i = 1, 1e5 do t[i] = two[i % 2 + 1] end table.sort(t)",
                "more than 1 s",
            ),
            ("return string.rep('x', 2^28)", "more than 64 MiB"),
            ("local function f() return 1 + f() end return f()", "overflow"),
            ("return io.open('/etc/hostname')", "index nil"),
            ("return os.execute('true')", "call a nil"),
            ("return os.getenv('HOME')", "call a nil"),
            ("return loadstring('return 1')", "call a nil"),
            ("return require('./other')", "no module ./other"),
            ("o.self = o; return o", "nested"),
            ("local t = {1}; for i = 1, 60 do t = {t, t} end return t", "more than 64 MiB"),
            ("return table.create(9, string.rep('a', 1e6))", "too large"),
            ("return {f = print}", "function"),
            ("return {n = 0/0}", "not a finite"),
            ("return {1, a = 2}", "mixes"),
            ("return {s = '\\255'}", "UTF-8"),
            ("return (", "line:1:"),
        ] {
            let said = revised(body, json!({})).unwrap_err();
            assert!(said.contains(complaint), "{body}: {said}");
        }
        assert!(compile(&"(".repeat(200_000)).is_err());
    }

    #[test]
    fn one_run_leaves_nothing_to_the_next() {
        for _ in 0..2 {
            assert_eq!(revised("runs = (runs or 0) + 1; return {runs = runs}", json!({})), Ok(json!({"runs": 1})));
        }
    }

    #[test]
    fn lua_5_1_idioms_work() {
        let body = "return {half = 'n' .. 4 / 2, big = tostring(2^50), last = select(2, unpack({1, 2})), size = table.getn({1})}";
        assert_eq!(
            revised(body, json!({})),
            Ok(json!({"half": "n2", "big": "1125899906842624", "last": 2, "size": 1}))
        );
        let guarded =
            "local t = ('b,a'):split(','); table.sort(t); return {first = t[1], at = ('a.b'):find('.', 1, true)}";
        assert_eq!(revised(guarded, json!({})), Ok(json!({"first": "a", "at": 2})));
        let asked = Question::new(Operation::Replicas, &json!({"n": 5}), Value::Null);
        assert_eq!(run("function GetReplicas(o) return o.n / 2, {} end", &asked), Ok(json!([2, {}])));
    }

    #[test]
    fn the_library_holds_no_memory_outside_the_scripts_limit() {
        for (body, complaint) in [
            ("return kube.resourceAdd(unpack(table.create(800, string.rep('1', 1e6))))", "longer than 64 bytes"),
            ("return kube.getPodDependencies({}, string.rep('n', 1e6))", "longer than 64 bytes"),
            ("error(type(select(2, pcall(kube.resourceAdd, 'x'))))", "line:1: string"),
            ("error(type(select(2, pcall(kube.accuratePodRequirements, 7))))", "line:1: string"),
            ("error(tostring(require('kube') == kube))", "line:1: true"),
            (
                "local t = {a = 1}; for i = 1, 17 do t = {a = t, b = t} end return kube.accuratePodRequirements(t)",
                "more than 64 MiB",
            ),
        ] {
            let said = revised(&format!("local kube = require('kube'); {body}"), json!({})).unwrap_err();
            assert!(said.contains(complaint), "{body}: {said}");
        }
    }
}
