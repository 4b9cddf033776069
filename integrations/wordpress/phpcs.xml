<?xml version="1.0"?>
<ruleset name="selvedge">
  <file>selvedge</file>
  <file>../../tests/external/apps/wordpress</file>
  <arg name="extensions" value="php"/>
  <rule ref="PSR12">
    <!-- WordPress names the object cache's methods, and runs a plugin by including its file. -->
    <exclude name="PSR1.Methods.CamelCapsMethodName"/>
    <exclude name="PSR1.Files.SideEffects"/>
  </rule>
  <rule ref="Generic.PHP.Syntax"/>
  <rule ref="Generic.PHP.RequireStrictTypes"/>
</ruleset>
