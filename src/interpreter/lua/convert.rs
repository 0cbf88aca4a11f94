//! JSON into Lua and back. Lua has one kind of table and only floats, so what it would lose is kept on the side.

use std::collections::HashMap;

use mlua::{Error, Lua, Result, Table, Value as LuaValue};
use serde_json::{Map, Number, Value};

use crate::api::limits;

/// Every integer below this is a float too.
const EXACT: f64 = (1u64 << 53) as f64;

/// In bytes: the least that a JSON object with any field takes, which is one node of a B-tree.
const TABLE_SIZE: usize = 640;

pub struct Converter<'a> {
    lua: &'a Lua,
    /// Metatables, which scripts cannot see, that say what a table was.
    list: Table,
    map: Table,
    /// The integers that had to be rounded, by the float that they became.
    rounded: HashMap<u64, Number>,
    /// A table that is in another twice is written out twice, so a small one can stand for a vast document.
    bytes_left: usize,
    /// What the script has left of its memory, which its exported values take from too.
    memory_left: usize,
}

impl<'a> Converter<'a> {
    pub fn new(lua: &'a Lua) -> Result<Self> {
        let (list, map) = (lua.create_table()?, lua.create_table()?);
        Ok(Self { lua, list, map, rounded: HashMap::new(), bytes_left: 2 * limits::MANIFEST, memory_left: 0 })
    }

    pub fn import(&mut self, value: &Value) -> Result<LuaValue> {
        Ok(match value {
            Value::Null => LuaValue::Nil,
            Value::Bool(flag) => LuaValue::Boolean(*flag),
            Value::String(text) => LuaValue::String(self.lua.create_string(text)?),
            Value::Number(number) => {
                let float = number.as_f64().unwrap_or_default();
                if float.abs() >= EXACT {
                    self.rounded.insert(float.to_bits(), number.clone());
                }
                LuaValue::Number(float)
            }
            Value::Array(items) => {
                let table = self.lua.create_table_with_capacity(items.len(), 0)?;
                for item in items {
                    // A nil would end the list.
                    table.raw_push(if item.is_null() { LuaValue::NULL } else { self.import(item)? })?;
                }
                table.set_metatable(Some(self.list.clone()))?;
                LuaValue::Table(table)
            }
            Value::Object(fields) => {
                let table = self.lua.create_table_with_capacity(0, fields.len())?;
                fields.iter().try_for_each(|(key, field)| table.raw_set(key.as_str(), self.import(field)?))?;
                table.set_metatable(Some(self.map.clone()))?;
                LuaValue::Table(table)
            }
        })
    }

    /// `before` is what was in this place when the script began.
    pub fn export(&mut self, value: LuaValue, before: &Value) -> Result<Value> {
        self.memory_left = super::MEMORY.saturating_sub(self.lua.used_memory());
        self.export_at(0, value, before).map(Option::unwrap_or_default)
    }

    /// None for an empty table of the script's own making, if nothing says whether it is a list or a map.
    fn export_at(&mut self, depth: usize, value: LuaValue, before: &Value) -> Result<Option<Value>> {
        let size = value.as_string().map_or(2, |text| 2 + text.as_bytes().len());
        self.bytes_left = self.bytes_left.checked_sub(size).ok_or_else(|| Error::runtime("its result is too large"))?;
        let memory = size + if value.is_table() { TABLE_SIZE } else { size_of::<Value>() };
        self.memory_left = self.memory_left.checked_sub(memory).ok_or_else(|| Error::MemoryError(String::new()))?;
        Ok(Some(match value {
            LuaValue::Nil | LuaValue::LightUserData(_) => Value::Null,
            LuaValue::Boolean(flag) => flag.into(),
            LuaValue::Integer(integer) => self.number(integer as f64, before)?,
            LuaValue::Number(float) => self.number(float, before)?,
            LuaValue::String(text) => text
                .to_str()
                .map_err(|_| Error::runtime("its result has a string that is not UTF-8"))?
                .to_owned()
                .into(),
            LuaValue::Table(_) if depth >= limits::DEPTH => {
                return Err(Error::runtime("its result is nested too deeply"));
            }
            LuaValue::Table(table) => return self.table(depth, &table, before),
            other => return Err(Error::runtime(format!("its result has a {} in it", other.type_name()))),
        }))
    }

    fn number(&self, float: f64, before: &Value) -> Result<Value> {
        Ok(if before.as_f64() == Some(float) {
            before.clone()
        } else if let Some(original) = self.rounded.get(&float.to_bits()) {
            original.clone().into()
        } else if float.fract() == 0.0 && float.abs() < i64::MAX as f64 {
            (float as i64).into()
        } else {
            Number::from_f64(float)
                .ok_or_else(|| Error::runtime("its result has a number that is not a finite one"))?
                .into()
        })
    }

    fn table(&mut self, depth: usize, table: &Table, before: &Value) -> Result<Option<Value>> {
        let (mut fields, mut items, mut is_empty) = (Map::new(), Vec::new(), true);
        for pair in table.pairs::<LuaValue, LuaValue>() {
            is_empty = false;
            match pair? {
                (LuaValue::String(key), field) => {
                    let Some(Value::String(key)) = self.export_at(depth, LuaValue::String(key), &Value::Null)? else {
                        continue;
                    };
                    fields.extend(self.export_at(depth + 1, field, &before[&key])?.map(|field| (key, field)));
                }
                (LuaValue::Integer(index @ 1..), item) => {
                    let item = self.export_at(depth + 1, item, &before[index as usize - 1])?;
                    items.push((index, item.unwrap_or_else(|| Map::new().into())));
                }
                _ => return Err(Error::runtime("its result has a key that is neither text nor a position")),
            }
        }
        items.sort_by_key(|(index, _)| *index);
        let was = table.metatable();
        Ok(match (items.is_empty(), is_empty) {
            (false, _) if !fields.is_empty() => {
                return Err(Error::runtime("its result mixes a list and a map in one table"));
            }
            (false, _) => Some(items.into_iter().map(|(_, item)| item).collect()),
            (true, false) => Some(fields.into()),
            _ if was.as_ref() == Some(&self.list) || (was.is_none() && before.is_array()) => {
                Some(Value::Array(Vec::new()))
            }
            _ => (was.is_some() || before.is_object()).then(|| fields.into()),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::interpreter::lua::tests::revised;

    #[test]
    fn what_a_script_does_not_touch_comes_back_the_same() {
        let object = json!({
            "list": [], "map": {}, "nested": [[], {}, null, {"a": []}], "text": "é\u{0}", "fraction": 0.1,
            "neighbours": [9007199254740993i64, 9007199254740992i64, i64::MAX, i64::MIN, u64::MAX],
        });
        assert_eq!(revised("return o", object.clone()), Ok(object));
    }

    #[test]
    fn values_keep_their_shape_when_they_move() {
        let object = json!({"list": [], "map": {}, "full": [1], "big": 9007199254740993i64});
        for (body, expected) in [
            (
                "return {a = o.list, b = o.map, c = o.big, d = n}",
                json!({"a": [], "b": {}, "c": 9007199254740993i64, "d": 3}),
            ),
            ("return {list = {}, map = {}, full = {}, new = {}}", json!({"list": [], "map": {}, "full": []})),
            ("table.remove(o.full); return {moved = o.full, items = {{}}}", json!({"moved": [], "items": [{}]})),
            ("table.insert(o.map, 'x'); o.list.a = 1; return {o.map, o.list}", json!([["x"], {"a": 1}])),
        ] {
            assert_eq!(revised(body, object.clone()), Ok(expected), "{body}");
        }
    }
}
