//! Accessors for validated JSON documents, in which an absent field reads as empty.

use serde_json::Value;

pub trait Json {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    /// Of either width.
    fn number(&self) -> Option<i64>;
    /// Sets a field that is absent.
    fn default_to(&mut self, key: &str, value: impl Into<Value>);
    fn drop_field(&mut self, key: &str) -> Value;
    /// The items of the list at `key`, or no items if the list is absent.
    fn each_mut(&mut self, key: &str) -> impl Iterator<Item = &mut Value>;
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn number(&self) -> Option<i64> {
        self.as_i64().or_else(|| self.as_str()?.parse().ok())
    }

    fn default_to(&mut self, key: &str, value: impl Into<Value>) {
        if self[key].is_null() {
            self[key] = value.into();
        }
    }

    fn drop_field(&mut self, key: &str) -> Value {
        let fields = self.as_object_mut();
        fields.and_then(|f| f.remove(key)).unwrap_or_default()
    }

    fn each_mut(&mut self, key: &str) -> impl Iterator<Item = &mut Value> {
        let list = self.get_mut(key).and_then(Value::as_array_mut);
        list.into_iter().flatten()
    }
}

/// Whether any key or string within passes the test.
pub fn mentions(value: &Value, test: &impl Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => test(text),
        Value::Array(items) => items.iter().any(|item| mentions(item, test)),
        Value::Object(fields) => fields.iter().any(|(k, v)| test(k) || mentions(v, test)),
        _ => false,
    }
}
