"""This package reaches models on other servers, through the routes of OpenAI's API."""
